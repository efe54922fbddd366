"""Java, Maven and Kafka's jars, fetched once into the user's cache folder."""

import asyncio
import logging
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import filelock
import platformdirs

from ...common.errors import ClickstreamError

log = logging.getLogger(__name__)

KAFKA_VERSION = "4.4.0"
# Without the second, the broker logs nothing.
BROKER = (f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", "org.apache.logging.log4j:log4j-slf4j-impl:2.25.5")


def java() -> Path:
    """This machine's Java if it is 17 or later, else conda-forge's."""
    home = os.environ.get("JAVA_HOME")
    for found in filter(None, (home and shutil.which("java", path=Path(home, "bin")), shutil.which("java"))):
        # It may be a stub, as on macOS, or a version manager's shim, so only Java knows where it is.
        asking = [found, "-XshowSettings:properties", "-version"]
        answer = subprocess.run(asking, capture_output=True, text=True, errors="replace").stderr
        said = dict(re.findall(r"^\s*java\.(home|specification\.version) = (.+)$", answer, re.MULTILINE))
        if int(said.get("specification.version", "0").partition(".")[0]) >= 17:
            return Path(said["home"], "bin", "java")
    return _conda_java() / "lib" / "jvm" / "bin" / "java"


def jars(name: str, artifacts: Sequence[str]) -> Path:
    """A folder with these Maven artifacts and all that they need."""
    return cached(name, lambda folder: _copy_dependencies(artifacts, folder))


def conda_packages(name: str, specs: Sequence[str], parent: Path | None = None) -> Path:
    """A prefix with these conda-forge packages installed."""

    def install(prefix: Path) -> None:
        import rattler

        async def solve_and_install() -> None:
            records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
            await rattler.install(records, prefix, show_progress=True)

        log.info("Fetching %s from conda-forge, once", " and ".join(specs))
        try:
            asyncio.run(solve_and_install())
        except Exception as error:  # rattler's exceptions share no base class.
            cause = str(error).strip().splitlines()[0]
            raise ClickstreamError(
                f"Could not fetch {' and '.join(specs)} from conda-forge: {cause}\n"
                "Check the network, or install them yourself and run the command again."
            ) from None

    return cached(name, install, parent)


def _conda_java() -> Path:
    return conda_packages("java", ["openjdk >=17,<26", "maven >=3.8,<4"])


def cached(name: str, fill: Callable[[Path], None], parent: Path | None = None) -> Path:
    """A folder counts only once its marker exists, so one that was interrupted is made again."""
    parent = parent or platformdirs.user_cache_path("clickstream")
    folder = parent / name
    marker = folder / ".complete"
    if not marker.exists():
        parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(parent / f"{name}.lock"):
            if not marker.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                marker.touch()
    return folder


def _copy_dependencies(artifacts: Sequence[str], folder: Path) -> None:
    maven = shutil.which("mvn") or _conda_java() / "bin" / "mvn"
    environment = os.environ | {"JAVA_HOME": str(java().parent.parent)}
    log.info("Fetching %s with Maven into %s, once", artifacts[0], folder)
    dependencies = "".join(
        "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>".format(
            *artifact.split(":")
        )
        for artifact in artifacts
    )
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId><artifactId>jars</artifactId>"
            f"<version>1</version><dependencies>{dependencies}</dependencies></project>"
        )
        if bundle := os.environ.get("SSL_CERT_FILE"):
            options = _trust(Path(bundle), Path(scratch))
            environment["MAVEN_OPTS"] = f"{options} {os.environ.get('MAVEN_OPTS', '')}"
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        # -U asks again for what an earlier, failed run recorded as missing.
        command = [maven, "-B", "-U", goal, "-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
        with subprocess.Popen(
            command,
            cwd=scratch,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            fetched, problem, line = 0, "", ""
            for line in process.stdout or ():
                if "Downloaded from" in line and (fetched := fetched + 1) % 40 == 0:
                    log.info("  %d files fetched", fetched)
                problem = problem or (line if line.startswith("[ERROR]") else "")
    if process.returncode:
        raise ClickstreamError(
            f"Maven could not fetch Kafka: {(problem or line).removeprefix('[ERROR]').strip()[:400]}\n"
            "Check the network. Behind a private certificate authority, set SSL_CERT_FILE."
        )


def _trust(bundle: Path, scratch: Path) -> str:
    """Java ignores SSL_CERT_FILE, so give it the same authorities as a truststore."""
    import warnings

    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    with warnings.catch_warnings(action="ignore"):  # Some public roots have serial numbers that it frowns on.
        try:
            certificates = x509.load_pem_x509_certificates(bundle.read_bytes())
        except ValueError as error:
            raise ClickstreamError(f"SSL_CERT_FILE ({bundle}) is no bundle of PEM certificates: {error}") from None
        entries = [pkcs12.PKCS12Certificate(found, b"%d" % number) for number, found in enumerate(certificates)]
        (scratch / "trust.p12").write_bytes(pkcs12.serialize_java_truststore(entries, NoEncryption()))
    return "-Djavax.net.ssl.trustStore=trust.p12 -Djavax.net.ssl.trustStoreType=PKCS12"
