"""A real schema registry on loopback (Apicurio, from Maven Central), and a proxy in front of it that can fail."""

import base64
import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import SystemRandom
from urllib.parse import quote

from clickstream.admin.local import toolchain
from clickstream.admin.local.broker import is_free
from support import wait_for

_VERSION = "2.3.1.Final"
_API = "/apis/ccompat/v6"
PASSWORD = "s3cret/@:,#"


def _unpack(folder):
    """Its jar alone does not run, and needs libraries that Maven Central lacks. The archive has them all."""
    maven = shutil.which("mvn") or toolchain._conda_java() / "bin" / "mvn"
    environment = os.environ | {"JAVA_HOME": str(toolchain.java().parent.parent)}
    with tempfile.TemporaryDirectory() as scratch:
        if bundle := os.environ.get("SSL_CERT_FILE"):
            options = toolchain._trust(Path(bundle), Path(scratch))
            environment["MAVEN_OPTS"] = f"{options} {os.environ.get('MAVEN_OPTS', '')}"
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:unpack"
        artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{_VERSION}:tar.gz:all"
        command = [maven, "-B", "-U", "-q", goal, artifact, f"-DoutputDirectory={folder}"]
        subprocess.run(command, cwd=scratch, env=environment, check=True)


@contextmanager
def apicurio(folder):
    """Gives its port. It keeps schemas in memory."""
    jar = toolchain.cached(f"apicurio-{_VERSION}", _unpack) / f"apicurio-registry-app-{_VERSION}-runner.jar"
    port = next(filter(is_free, SystemRandom().sample(range(20_000, 32_000), 100)))
    options = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    options += ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    log = folder / "log"

    def is_up():
        assert process.poll() is None, log.read_text()
        with suppress(OSError):
            return _request(port, "GET", "/subjects")[0] == 200

    with log.open("w") as output:
        process = subprocess.Popen([toolchain.java(), *options, "-jar", jar], cwd=folder, stdout=output, stderr=output)
    try:
        wait_for(is_up, 180)
        yield port
    finally:
        process.kill()
        process.wait()


def _request(port, method, path, body=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, _API + path, body, {"Content-Type": "application/vnd.schemaregistry.v1+json"})
        answer = connection.getresponse()
        return answer.status, answer.read()


class Gateway(ThreadingHTTPServer):
    """Asks for a password and passes requests on. `fault` is None, "drop", "hang", or a status and a body."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.registry_port, self.fault, self.requests, self.closed = port, None, [], threading.Event()
        self.next_faults = []  # One for each request, before `fault` applies again.
        self.url = f"http://me:{quote(PASSWORD, safe='')}@127.0.0.1:{self.server_port}"
        self.direct_url = f"http://127.0.0.1:{port}{_API}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self):
        self.closed.set()
        self.shutdown()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        gateway = self.server
        fault = gateway.next_faults.pop(0) if gateway.next_faults else gateway.fault
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        gateway.requests.append((self.command, self.path.partition("?")[0]))
        if fault == "hang":
            gateway.closed.wait()
        if fault in ("hang", "drop"):
            return
        if self.headers["Authorization"] != f"Basic {base64.b64encode(f'me:{PASSWORD}'.encode()).decode()}":
            fault = 401, b"Who are you?"
        status, answer = fault or _request(gateway.registry_port, self.command, self.path, body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_POST = do_GET

    def log_message(self, *_):
        pass
