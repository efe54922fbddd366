"""The examples of docs/producing.md. tests/test_install_client.py runs its first one, and its install command."""

import re
import subprocess
import sys
from pathlib import Path

from clickstream.schemas import decode
from support import ROOT
from support.pipeline import environment, read_topic


def example(heading, language="python"):
    section = (ROOT / "docs/producing.md").read_text().split(f"# {heading}\n")[1]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


def output_of(code, env=None):
    return subprocess.check_output([sys.executable, "-c", code], env=env, text=True)


def test_the_asyncio_example_delivers(settings):
    assert "offset=0" in output_of(example("In asyncio"), environment(settings))
    assert [decode(message.value()).user_id for message in read_topic(settings)] == ["ann"]


def test_the_testing_example_passes():
    Path("test_sign_up.py").write_text(example("Testing"))
    assert "2 passed" in subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True).stdout


def test_the_first_example_needs_no_kafka_once_sending_is_off():
    Path("clickstream.toml").write_text(example("Turning sending off", "toml"))
    assert "partition=-1, offset=-1" in output_of(example("Producing events"))
