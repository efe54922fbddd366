import gc
import os
import uuid
from collections import Counter
from functools import partial

import hypothesis
import pytest

from clickstream.admin.local import LocalKafka
from clickstream.admin.topics.changes import apply_topics
from clickstream.common import Settings
from support import jvm, oracle, warm
from support.containers import has_docker, kafka_container, postgres_container
from support.pipeline import environment
from support.postgres import SharedPostgres, new_database
from support.registry import Gateway, apicurio
from support.s3 import S3

# As the command line sets them. Idle threads would only spin against the other tests.
os.environ["POLARS_MAX_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.set_threshold(20_000)  # At the default, it walks all that is imported again and again.

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")

# Each takes minutes, and begun last it would run on alone. The first mostly waits for downloads.
LONG = (
    *("test_install_client", "chaos/test_run", "admin/erase/test_marker", "deploy/test_three_brokers"),
    *("analytics/queries/test_spark", "consumers/tables/test_equality", "admin/local/test_up", "test_install"),
    *("test_tutorial", "deploy/test_compose", "analytics/dashboard/test_firefox", "release/test_stored_data"),
)

SERVERS = {"kafka", "postgres_url", "s3", "registry_port", "browser"}


def pytest_itemcollected(item):
    """A test is `slow` without saying so if it takes a server from a fixture, or draws random cases beyond seed 0."""
    chosen = item.callspec.params if hasattr(item, "callspec") else {}
    has_server = (
        SERVERS & {*item.fixturenames} or chosen.get("database") == "postgresql" or chosen.get("storage") == "s3"
    )
    if has_server or chosen.get("seed") or hypothesis.is_hypothesis_test(item.function):
        item.add_marker("slow")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Files with many tests go first. The long ones are spread among those, so that they seldom run at once."""
    files = Counter(item.nodeid.partition(".py")[0] for item in items)
    places = {name: place for place, (name, _) in enumerate(files.most_common())}
    places |= {f"tests/{name}": 12 * number - 0.5 for number, name in enumerate(LONG)}
    items.sort(key=lambda item: places[item.nodeid.partition(".py")[0]])


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("slow"):
        os.environ.update(jvm.shared_classes())


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("CLICKSTREAM_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kafka")
    if has_docker():
        with kafka_container(folder) as container:
            yield container
        return
    cluster = LocalKafka(folder, throwaway=True)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture(scope="session")
def postgres_url():
    with postgres_container() if has_docker() else SharedPostgres() as server:
        yield server.url


@pytest.fixture
def database():
    """SQLite, unless the test is marked with `on_both_databases`."""
    return "sqlite"


@pytest.fixture
def new_store(request, database, tmp_path_factory):
    """A function that gives the URL of an empty store."""
    if database == "sqlite":
        return lambda: f"sqlite:///{tmp_path_factory.mktemp('store')}/store.db"
    return partial(new_database, request.getfixturevalue("postgres_url"))


@pytest.fixture(scope="session")
def registry_port(tmp_path_factory):
    with apicurio(tmp_path_factory.mktemp("registry")) as port:
        yield port


@pytest.fixture
def gateway(registry_port, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Gateway(registry_port) as gateway:
        yield gateway


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def storage():
    """A folder, unless the test is marked with `on_both_storages`."""
    return "folder"


@pytest.fixture
def offline(request, tmp_path, database, new_store, storage):
    """Settings with a store and an archive of their own, and no Kafka."""
    settings = Settings(data_dir=tmp_path / "data", ignored_referrers=oracle.IGNORED_REFERRERS)
    if storage == "s3":
        settings = settings.replace(archive=request.getfixturevalue("s3").new_archive())
    return settings if database == "sqlite" else settings.replace(store={"url": new_store()})


@pytest.fixture
def settings(kafka, offline):
    """Settings with topics of their own on the shared broker."""
    settings = offline.replace(
        kafka={
            "bootstrap_servers": kafka.bootstrap_servers,
            "client": {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300},
        },
        topic={"name": f"t{uuid.uuid4().hex}", "partitions": 4, "replication_factor": 1, "min_insync_replicas": 1},
        worker={"commit_every": "100ms"},
    )
    apply_topics(settings)
    return settings


@pytest.fixture
def spawn(tmp_path):
    """Start a command, whose output `process.log()` gives. It is killed when the test ends.

    With `program=support.COMMAND`, it runs in a new interpreter and not in a fork.
    """
    processes = []

    def start(settings, *arguments, program=warm.COMMAND):
        log = tmp_path / f"process-{len(processes)}.log"
        with log.open("w") as output:
            process = warm.start([*program, *arguments], env=environment(settings), stdout=output, stderr=output)
        process.log = log.read_text
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()
        print(process.args, process.log(), sep="\n")
