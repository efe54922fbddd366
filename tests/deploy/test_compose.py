"""docker-compose.yml without Docker: what Compose makes of it, and its services as processes on loopback."""

import base64
import json
import os
import random
import re
import subprocess
import sys
import time
import tomllib
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
import yaml

from clickstream.admin.local import toolchain
from clickstream.admin.local.broker import is_free
from clickstream.common import Settings
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.settings import load_settings
from support import COMMAND, ROOT, wait_for
from support.collector import post, request
from support.jvm import shared_classes
from support.pipeline import cli_json
from support.postgres import Postgres

pytestmark = pytest.mark.slow

BROKERS = ["kafka-1", "kafka-2", "kafka-3"]


def composed(*options, **variables):
    program = toolchain.conda_packages("docker-compose", ["docker-compose"]) / "bin" / "docker-compose"
    command = [program, *options, "config", "--format=json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | variables))["services"]


@pytest.fixture(scope="module")
def services():
    return composed()


def test_a_plan_and_a_cookieless_source_reach_the_services(services, tmp_path, monkeypatch):
    given = {
        "CLICKSTREAM_TRACKING_PLAN__PATH": str(tmp_path),
        "CLICKSTREAM_TRACKING_PLAN__MODE": "block",
        "CLICKSTREAM_TIMEZONE": "Europe/Berlin",
        "CLICKSTREAM_COLLECTOR__SOURCES": '[{"key": "k", "cookieless": true}]',
    }
    planned = composed("-f", "docker-compose.yml", "-f", "deploy/compose.plan.yml", "--profile=bridge", **given)
    for name in ("collector", "worker", "archive", "bridge", "dashboard"):
        with monkeypatch.context() as patch:
            for variable, value in planned[name]["environment"].items():
                patch.setenv(variable, value)
            settings = load_settings()
        *others, mount = planned[name]["volumes"]
        assert others == services.get(name, {}).get("volumes", [])
        assert (mount["source"], mount["target"]) == (str(tmp_path), str(settings.tracking_plan.path))
        assert (settings.tracking_plan.mode, settings.zone.key) == ("block", "Europe/Berlin")
        assert settings.collector.has_cookieless


def test_ports_are_on_loopback_and_data_is_in_volumes(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    for broker in map(services.get, BROKERS):
        assert broker["image"] == f"apache/kafka:{toolchain.KAFKA_VERSION}"
        assert [volume["target"] for volume in broker["volumes"]] == [broker["environment"]["KAFKA_LOG_DIRS"]]
    assert len({services[name]["volumes"][0]["source"] for name in [*BROKERS, "postgres"]}) == 4


def test_workers_can_be_scaled_and_prometheus_looks_for_them_on_their_port(services):
    worker = services["worker"]
    assert not {"ports", "container_name"} & worker.keys()
    mount = services["prometheus"]["volumes"][0]
    jobs = yaml.safe_load(Path(mount["source"], "prometheus.yml").read_text())["scrape_configs"]
    (lookup,) = next(job for job in jobs if job["job_name"] == "clickstream-worker")["dns_sd_configs"]
    assert (lookup["names"], str(lookup["port"])) == (
        ["worker", "archive", "bridge"],
        worker["environment"]["CLICKSTREAM_WORKER__PORT"],
    )


def test_the_image_is_given_what_the_package_is_built_from_and_is_not_root():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {"pyproject.toml", project["project"]["readme"], *project["project"]["license-files"]}
    needed.update(project["tool"]["setuptools"]["package-dir"].values())
    assert set(re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text())) == needed
    assert int(re.findall(r"(?m)^USER (.*)", (ROOT / "Dockerfile").read_text())[-1]) > 0


class Loopback(ExitStack):
    """Runs services as processes. Each port of each container becomes a port of its own on 127.0.0.1."""

    def __init__(self, services, postgres_port):
        super().__init__()
        self.services = services
        free = filter(is_free, random.sample(range(20_000, 32_000), 200))
        self.ports = defaultdict(free.__next__, {("postgres", "5432"): postgres_port})
        self.published = {
            port["published"]: (name, str(port["target"]))
            for name, service in services.items()
            for port in service.get("ports", [])
        }

    def localise(self, container, text):
        def port(match):
            prefix, host, number = match["prefix"] or "", match["host"], match["port"]
            key = self.published.get(number) if host == "127.0.0.1" else None
            key = key or (host if host in self.services else container, number)
            return f"{prefix}{'' if host is None else '127.0.0.1' + match['mark']}{self.ports[key]}"

        hosts = "|".join([*self.services, r"127\.0\.0\.1", "(?<=://)"])
        pattern = rf"(?:(?P<host>{hosts})(?P<mark>[:/])|(?P<prefix>^|--port=))(?P<port>\d{{4,5}})\b"
        text = re.sub(pattern, port, text).replace("0.0.0.0", "127.0.0.1")
        return text.replace("/var/lib/kafka", str(Path(container).resolve()))

    def service(self, container):
        return self.services[container.partition("#")[0]]

    def options(self, container):
        ours = {key: self.localise(container, text) for key, text in self.service(container)["environment"].items()}
        # Containers that have one volume as their home share a folder.
        homes = [v["source"] for v in self.service(container).get("volumes", []) if v["target"] == "/home/clickstream"]
        (home := Path(*homes or [container])).mkdir(exist_ok=True)
        return {
            "cwd": home,
            "env": ours | shared_classes() | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
        }

    def start(self, container, command):
        process = self.enter_context(subprocess.Popen(command, **self.options(container)))
        self.callback(process.kill)
        return process

    def clickstream(self, container):
        arguments = [self.localise(container, word) for word in self.service(container)["command"]]
        return self.start(container, [*COMMAND, *arguments])

    def is_healthy(self, container, programs=""):
        _, program, *arguments = self.service(container)["healthcheck"]["test"]
        command = [Path(programs, program), *(self.localise(container, word) for word in arguments)]
        return subprocess.run(command, capture_output=True, **self.options(container)).returncode == 0

    def wait_until_healthy(self, containers):
        """Each check starts a process, which would slow down those that it waits for."""
        for container in containers:
            wait_for(lambda container=container: self.is_healthy(container) or time.sleep(1), 180)

    def start_brokers(self):
        """As the image does: Kafka's own wrapper turns the variables into properties, and formats the volume."""
        jars = toolchain.jars(f"kafka-{toolchain.KAFKA_VERSION}", toolchain.BROKER)
        java = [toolchain.java(), "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{jars}/*"]
        setup = ["kafka.docker.KafkaDockerWrapper", "setup", "-D", "none", "-M", "none", "-F", "."]
        assert [process.wait() for process in [self.start(name, [*java, *setup]) for name in BROKERS]] == [0] * 3
        for name in BROKERS:
            self.start(name, [*java, "kafka.Kafka", "server.properties"])


def test_the_services_run_as_plain_processes_until_stats_shows_events(services, tmp_path):
    with Postgres() as postgres, Loopback(services, postgres._port) as host:
        user, password, database = map(
            services["postgres"]["environment"].get, ("POSTGRES_USER", "POSTGRES_PASSWORD", "POSTGRES_DB")
        )
        with psycopg.connect(postgres.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {database}")
            connection.execute(f"ALTER ROLE {user} PASSWORD '{password}'")
        assert host.is_healthy("postgres", postgres._programs)

        running = [
            "traffic",
            "collector",
            "archive",
            "dashboard",
            *(f"worker#{number}" for number in range(services["worker"]["deploy"]["replicas"])),
        ]
        assert not any(map(host.is_healthy, BROKERS + running))
        host.start_brokers()
        host.wait_until_healthy(BROKERS)
        assert [process.wait() for process in list(map(host.clickstream, ["topics", "migrate"]))] == [0, 0]
        services["archive"]["environment"]["CLICKSTREAM_ARCHIVE__COMMIT_EVERY"] = "2s"  # Not to wait a minute.
        processes = list(map(host.clickstream, running))
        host.wait_until_healthy(running)

        # From outside, through the published ports.
        store = f"postgresql://{user}:{password}@127.0.0.1:15432/{database}"
        outside = Settings(
            data_dir=tmp_path,
            kafka={"bootstrap_servers": host.localise("outside", "127.0.0.1:19091")},
            store={"url": host.localise("outside", store)},
        )
        metadata = Cluster(outside, timeout=30).metadata()
        assert {id: broker.port for id, broker in metadata.brokers.items()} == {
            id: host.ports[name, "9094"] for id, name in enumerate(BROKERS, 1)
        }
        wait_for(lambda: cli_json(outside, "stats")["totals"]["events"] > 0)
        collector = SimpleNamespace(url=host.localise("outside", "http://127.0.0.1:8080"))
        assert post(collector, {"userId": "a", "site": "posted"}).status == 200
        wait_for(lambda: cli_json(outside, "stats", "--site", "posted")["totals"]["events"] == 1)
        dashboard = SimpleNamespace(url=host.localise("outside", "http://127.0.0.1:8081"))
        signed_in = {"Authorization": "Basic " + base64.b64encode(b"any:clickstream").decode()}
        assert request(dashboard, "GET", "/").status == 401

        def events_in(view):
            return (
                request(dashboard, "GET", f"/api/{view}?site=posted", None, signed_in)
                .body.get("totals", {})
                .get("events")
            )

        wait_for(lambda: events_in("overview") == 1 and events_in("users") == 1)
        topics = Cluster(outside, timeout=30).metadata().topics.values()
        assert {len(partition.replicas) for topic in topics for partition in topic.partitions.values()} == {3}

        for process in processes:
            process.terminate()
        assert [process.wait(60) for process in processes] == [0] * len(running)
