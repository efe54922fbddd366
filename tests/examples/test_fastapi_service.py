import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from clickstream.schemas import decode
from support import ROOT, wait_for
from support.pipeline import read_topic

EXAMPLE = ROOT / "examples" / "fastapi_service"


def test_its_unit_tests_pass_as_the_readme_runs_them():
    command = re.search(r"^\(cd .*", (EXAMPLE / "README.md").read_text(), re.MULTILINE)[0]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(command, shell=True, cwd=ROOT, env=env, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout


def test_the_store_delivers_what_still_waits_when_it_stops(settings, spawn):
    def request(method, path):
        asked = Request(address + path, method=method, headers={"Cookie": "visitor=ann"})
        with build_opener(ProxyHandler({})).open(asked, timeout=30) as reply:
            return reply.status

    slow = settings.replace(kafka={"client": {"linger.ms": 500}})
    server = spawn(slow, "--app-dir", EXAMPLE, "--port=0", "store:app", program=[sys.executable, "-m", "uvicorn"])
    address = wait_for(lambda: re.search(r"running on (\S+)", server.log()))[1]
    assert request("POST", "/cart/teapot") == 201
    assert len(read_topic(settings)) == 1
    assert request("GET", "/products/teapot") == 200
    server.terminate()
    assert server.wait(60) == -signal.SIGTERM  # Uvicorn raises it again, so no exit handler runs.
    events = [decode(message.value()) for message in read_topic(settings)]
    assert [(e.event_type, e.user_id, e.source) for e in events] == [
        ("cart.add", "ann", "store"),
        ("page_view", "ann", "store"),
    ]
