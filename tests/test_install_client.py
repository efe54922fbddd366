"""The second distribution, in `client/`, installed as a service would install it."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from clickstream.schemas import decode
from clickstream.schemas.registry.client import open_registry
from support import ROOT, require
from support.pipeline import cli, environment, read_topic
from support.plans import write_plan

pytestmark = pytest.mark.slow

PROJECT = tomllib.loads((ROOT / "client/pyproject.toml").read_text())["project"]
# What a service may be held to, and the whole cannot be installed beside.
OLD = list(map(Requirement, ["sqlalchemy<2.1", "pydantic<2.14", "numpy<2", "pyarrow<27"]))
SITE = "venv/lib/*/site-packages"
IMPORT_ALL = """
import importlib, importlib.metadata, json
failed = {}
for file in importlib.metadata.files("clickstream-client"):
    if file.suffix == ".py":
        name = ".".join(file.with_suffix("").parts).removesuffix(".__init__")
        try:
            importlib.import_module(name)
        except ImportError as error:
            failed[name] = str(error)
print(json.dumps(failed))
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_environment():
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    return Path("venv/bin/python").absolute()


def pip(python, *arguments):
    return run(sys.executable, "-m", "pip", "--python", python, *arguments)


def megabytes(folder):
    return sum(file.lstat().st_blocks for file in Path(folder).rglob("*")) * 512 / 1e6


def sources_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert any(name.endswith("/LICENSE") for name in archive.namelist())
        prefix = "clickstream/"
        return {name.removeprefix(prefix): archive.read(name) for name in archive.namelist() if name.startswith(prefix)}


def lowest(requirements):
    """Each library at its lower bound."""
    pins = {}
    for each in map(Requirement, requirements):
        for bound in each.specifier:
            if bound.operator == ">=":
                pins[each.name] = f"{each.name}=={bound.version}"
    return list(pins.values())


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """`build` makes an sdist, and the wheel from that alone."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT / "client")
    return next(folder.glob("*.whl"))


def test_a_wheel_from_an_sdist_and_one_from_git_have_the_same_source_files(wheel):
    require(shutil.which("git"), "git")
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build"))
    git = ["git", "-C", "source", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *step)
    url = f"git+{Path('source').absolute().as_uri()}#subdirectory=client"
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", "--wheel-dir", "direct", url)
    files = sources_in(wheel)
    assert files == sources_in(Path("direct", wheel.name)) == {name: (ROOT / name).read_bytes() for name in files}
    assert {name.split("/")[0] for name in files} == {"common", "schemas", "producers"}


def test_it_has_the_version_of_the_whole_and_allows_all_that_the_whole_does():
    whole = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert (PROJECT["version"], PROJECT["requires-python"]) == (whole["version"], whole["requires-python"])
    pins = {each.name: each for each in map(Requirement, lowest(whole["dependencies"]))}
    for each in map(Requirement, sum(PROJECT["optional-dependencies"].values(), PROJECT["dependencies"])):
        assert not each.specifier or next(iter(pins[each.name].specifier)).version in each.specifier


def test_the_docs_install_is_light_sends_and_names_the_extras(settings):
    page = (ROOT / "docs/producing.md").read_text()
    python = new_environment()
    empty = megabytes("venv")
    pip(python, "install", ROOT / re.search(r"^pip install (\./client)\b", page, re.MULTILINE)[1])
    assert megabytes("venv") - empty < 60

    run(python, "-c", re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], env=environment(settings))
    assert [decode(message.value()).user_id for message in read_topic(settings)] == ["user-123"]

    failed = json.loads(run(python, "-c", IMPORT_ALL))
    assert {name: re.search(r"pip install './client\[(\w+)\]'", error)[1] for name, error in failed.items()} == {
        "clickstream.producers.outbox": "outbox",
        "clickstream.common.database": "outbox",
        "clickstream.common.leases": "outbox",
        "clickstream.schemas.plan.checking": "plan",
        "clickstream.schemas.plan.folder": "plan",
        "clickstream.schemas.registry.compatibility": "registry",
    }
    env = environment(settings.replace(schema_registry={"url": "http://127.0.0.1:9"}))
    script = "from clickstream.producers import ClickProducer; ClickProducer()"
    assert "./client[registry]" in subprocess.run([python, "-c", script], env=env, capture_output=True).stderr.decode()


def test_it_works_at_its_lowest_bounds_beside_old_libraries(wheel, settings, gateway):
    def serve(settings):
        Path("shop.db").unlink(missing_ok=True)
        run(python, ROOT / "tests/support/service.py", env=environment(settings))
        cli(settings, "relay", "--url", "sqlite:///shop.db", "--drain")
        values, registry = [message.value() for message in read_topic(settings)], open_registry(settings)
        assert [decode(value, registry=registry).event_id for value in values] == list("abcde")
        return {value[:1] for value in values}

    python, extras = new_environment(), PROJECT["optional-dependencies"]
    pins = lowest(PROJECT["dependencies"] + extras["outbox"])
    pip(python, "install", "--no-compile", f"{wheel}[outbox]", *pins, "pytest")
    installed = {each.name.lower(): each.version for each in distributions(path=list(map(str, Path().glob(SITE))))}
    assert {each.name: installed[each.name] in each.specifier for each in OLD if each.name in installed} == {
        "sqlalchemy": True,
        "pydantic": True,
    }
    tests = [ROOT / "tests/producers/test_testing.py", ROOT / "tests/schemas/test_event.py"]
    run(python, "-m", "pytest", "--noconftest", "--config-file", "/dev/null", "-p", "no:cacheprovider", *tests)
    assert serve(settings) == {b"\xc3"}

    pip(python, "install", "--no-compile", f"{wheel}[registry,plan]", *lowest(extras["registry"] + extras["plan"]))
    assert json.loads(run(python, "-c", IMPORT_ALL)) == {}
    write_plan({"signup": {"required": ["method"]}})
    example = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tracking-plan.md").read_text(), re.DOTALL)[-1]
    run(python, "-c", example)
    framed = settings.replace(topic={"name": f"{settings.topic.name}.framed"}, schema_registry={"url": gateway.url})
    cli(framed, "topics", "apply")
    assert serve(framed) == {b"\x00"}
