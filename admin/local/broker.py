"""One Kafka node of the local cluster: its files and its process."""

import socket
import struct
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from ...common.errors import ClickstreamError

_LOGGING = """\
rootLogger.level = INFO
rootLogger.appenderRef.file.ref = file
appender.file.type = RollingFile
appender.file.name = file
appender.file.fileName = kafka.log
appender.file.filePattern = kafka.log.%i
appender.file.layout.type = PatternLayout
appender.file.layout.pattern = %d %p %m (%c{1})%n
appender.file.policies.type = Policies
appender.file.policies.size.type = SizeBasedTriggeringPolicy
appender.file.policies.size.size = 10MB
appender.file.strategy.type = DefaultRolloverStrategy
appender.file.strategy.max = 1
"""
_MAIN = ["kafka.Kafka", "server.properties"]


@dataclass(frozen=True)
class Broker:
    id: int
    port: int
    controller_port: int
    folder: Path

    def process(self) -> psutil.Process | None:
        """Found by what it runs and where, so there is no pid file to go stale."""
        for process in psutil.process_iter(["cmdline"]):
            with suppress(psutil.Error, OSError):
                if (process.info["cmdline"] or [])[-2:] == _MAIN and self.folder.samefile(process.cwd()):
                    return process
        return None

    def answers(self) -> bool:
        """Ask it for its API versions. Metadata is no health check: it goes on listing dead brokers."""
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
            connection.sendall(struct.pack(">ihhih", 10, 18, 0, 1, -1))
            return bool(connection.recv(4))
        return False

    def launch(self, java: Sequence[str], cluster_id: str, properties: Mapping[str, object]) -> subprocess.Popen[Any]:
        for port in (self.port, self.controller_port):
            if not is_free(port):
                raise ClickstreamError(
                    f"Broker {self.id} needs port {port}, which another program has taken.\n"
                    f"Stop that program, or change the port in {self.folder.parent / 'cluster.json'}."
                )
        self.folder.mkdir(exist_ok=True)
        (self.folder / "log4j2.properties").write_text(_LOGGING)
        (self.folder / "server.properties").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
        java = [*java, "-Dlog4j2.configurationFile=log4j2.properties"]
        with (self.folder / "console.log").open("wb") as console:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": console, "stderr": console}
            if not (self.folder / "data" / "meta.properties").exists():
                tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "-c", _MAIN[1]]
                if subprocess.run([*java, "-XX:TieredStopAtLevel=1", *tool], cwd=self.folder, **streams).returncode:
                    raise self.failure("could not be formatted")
            return subprocess.Popen([*java, *_MAIN], cwd=self.folder, start_new_session=True, **streams)

    def failure(self, what: str) -> ClickstreamError:
        lines = (self.folder / "console.log").read_text(errors="replace").splitlines()
        # Java begins by repeating any options that it has from the environment.
        said = [line for line in lines if line.strip() and "Picked up " not in line]
        cause = f": {said[0][:300]}" if said else ""
        return ClickstreamError(f"Broker {self.id} {what}{cause}.\nIts log is {self.folder / 'kafka.log'}.")


def is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
