"""docs/tutorial.md, typed into one shell. Only the ports differ, so as to meet no other program's."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from clickstream.admin.local import LocalKafka
from support import ROOT, require

DONE = "-- the block is done --"


@pytest.fixture
def shell():
    """A function that types commands, and gives their output. The shell ends at the first one that fails."""
    require(shutil.which("curl"), "curl")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["bash", "-e"], env=env, text=True, bufsize=1, start_new_session=True, **pipes) as bash:

        def run(commands):
            bash.stdin.write(f"{commands}echo '{DONE}'\n")
            output = ""
            while DONE not in (line := bash.stdout.readline()):
                assert line, f"{commands}failed:\n{output}"
                output += line
            return output

        yield run
        with suppress(ProcessLookupError):
            os.killpg(bash.pid, signal.SIGKILL)


@pytest.fixture
def cluster(tmp_path):
    """Laid out beforehand, which keeps `kafka start` off the usual ports."""
    cluster = LocalKafka(tmp_path / ".clickstream", throwaway=True)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


def missing(expected, output):
    """The lines of an excerpt that end no line of the output, whatever the width of the columns."""
    shown = [f" {' '.join(line.split())}" for line in output.splitlines()]
    wanted = [f" {' '.join(line.split())}" for line in expected.splitlines() if line]
    return [line for line in wanted if not any(each.endswith(line) for each in shown)]


@pytest.mark.slow
def test_its_commands_give_the_output_that_it_shows(cluster, shell):
    with socket.create_server(("127.0.0.1", 0)) as free:
        page = (ROOT / "docs/tutorial.md").read_text().replace("8000", str(free.getsockname()[1]))
    for paragraph, language, block in re.findall(r"([^\n]*)\n\n```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "python":
            Path(re.match(r"# (\w+\.py)\n", block)[1]).write_text(block)
        elif language == "sh":
            is_repeated = "Repeat this until" in paragraph  # It may fail until then.
            commands = f"{block.strip()} || true\n" if is_repeated else block
            output, deadline = shell(commands), time.monotonic() + (180 if is_repeated else 0)
        else:
            while missing(block, output) and time.monotonic() < deadline:
                time.sleep(3)  # Each try starts an interpreter.
                output = shell(commands)
            assert not missing(block, output), output
    assert not any(broker.process() for broker in cluster.brokers)
