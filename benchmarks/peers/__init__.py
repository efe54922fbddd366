"""The peers, each in an environment of its own that is made on first use, in the user's cache folder.

Each of `COMMANDS` takes SERVERS TOPIC COUNT SCHEMA GROUP FOLDER, and prints counts to be added up, as lines of a time,
a name and a number, between tabs. A minute has no name, a page has its hour, and `duplicates` and `sessions` have
the time 0.
"""

import hashlib
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from clickstream.admin.local import toolchain

_HERE = Path(__file__).absolute().parent
_QUIX = ("quixstreams==3.28.1", "confluent-kafka==2.12.2", "rocksdict==0.3.29", "fastavro==1.14.0", "xxhash==4.1.0")
_BYTEWAX = ("bytewax==0.21.1", "confluent-kafka==2.16.2", "pyruhvro==0.4.0", "pyarrow==27.0.0", "xxhash==4.1.0")
_CHDB = ("chdb==4.4.0", "chdb-core==26.9.0")
_JDK = "25"
_JVM = ("-Xms2g", "-Xmx2g", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")


def _python(name: str, requirements: tuple[str, ...]) -> list[object]:
    def install(folder: Path) -> None:
        print(f"Installing {requirements[0]} into {folder}, once", flush=True)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "--quiet", *requirements], check=True)

    folder = toolchain.cached(_named(name, sys.version, requirements), install)
    return [folder / "bin" / "python", _HERE / f"{name}_peer.py"]


def _java() -> list[object]:
    """With a JDK of its own, as the machine's Java may be older or have no compiler."""
    tools = toolchain.conda_packages(f"peer-jdk-{_JDK}", [f"openjdk {_JDK}.*"]) / "lib" / "jvm" / "bin"
    dependencies = ElementTree.parse(_HERE / "pom.xml").iterfind(".//{*}dependency")
    artifacts = [":".join(part.text or "" for part in dependency) for dependency in dependencies]
    jars, source = toolchain.jars(_named("jars", artifacts), artifacts) / "*", _HERE / "StreamsPeer.java"

    def build(folder: Path) -> None:
        subprocess.run([tools / "javac", "-cp", jars, "-d", folder, source], check=True)

    classes = toolchain.cached(_named("classes", _JDK, artifacts, source.read_text()), build)
    return [tools / "java", *_JVM, "-cp", f"{classes}{os.pathsep}{jars}", source.stem]


def clickhouse() -> list[object]:
    return _python("clickhouse", _CHDB)


def _named(name: str, *contents: object) -> str:
    """A folder's name changes with what goes into it."""
    return f"peer-{name}-{hashlib.sha256(repr(contents).encode()).hexdigest()[:8]}"


COMMANDS: dict[str, Callable[[], list[object]]] = {
    "kafka-streams": _java,
    "bytewax": partial(_python, "bytewax", _BYTEWAX),
    "quix": partial(_python, "quix", _QUIX),
}
