import json
import re
import socket
import subprocess
import sys

import pytest

from clickstream.admin.cli import JOBS
from clickstream.producers import ClickProducer
from clickstream.schemas import ClickEvent
from support.pipeline import cli, send_raw


def test_tail_shows_and_filters_events(settings):
    send_raw(settings, [b"garbage"], key=b"a")
    with ClickProducer(settings) as producer:
        producer.send(ClickEvent(user_id="a", url="/one\x1b[2J", revenue=1.5))
        producer.send(ClickEvent(user_id="b", url="/two", correlation_id="order-7"))

    def tail(*arguments):
        return cli(settings, "tail", "--from-beginning", "--count", 1, *arguments)

    shown = tail("--user", "a")
    assert shown.stdout.endswith("/one\\x1b[2J\n")
    assert "neither Avro nor a JSON object" in shown.stderr
    assert json.loads(tail("--user", "a", "--json").stdout)["revenue"] == 1.5
    assert json.loads(tail("--correlation-id", "order-7", "--json").stdout)["userId"] == "b"
    assert sorted(line.split()[1] for line in cli(settings, "tail", "--drain").stdout.splitlines()) == ["a", "b"]
    assert cli(settings, "tail", "--drain", "--user", "nobody").stdout == ""


def test_librdkafka_logs_at_the_level_that_is_asked_for(settings):
    def log(**client):
        return cli(settings.replace(kafka={"client": client}), "topics", "list").stderr

    assert "CONNECT" in log(log_level=7, debug="broker")
    assert log(log_level=3) == ""


@pytest.mark.parametrize("command", ["topics apply", "simulate --count 1", "tail", "work metrics", "import -"])
@pytest.mark.slow
def test_a_command_says_when_kafka_is_unreachable(offline, command):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        done = cli(offline.replace(kafka={"bootstrap_servers": address}), *command.split(), status=1, input="")
    assert f"Kafka is unreachable at {address}" in done.stderr


def test_with_no_cluster_a_command_says_how_to_start_one(offline):
    assert "`clickstream kafka start`" in cli(offline, "tail", status=1).stderr


def test_a_mistyped_topic_is_named_with_the_nearest(settings):
    done = cli(settings.replace(topic={"name": f"{settings.topic.name}x"}), "tail", status=1)
    assert f"Did you mean '{settings.topic.name}'?" in done.stderr


@pytest.mark.parametrize("module", ["typer", "clickstream.producers.importer"])
@pytest.mark.parametrize("becomes", ["KeyboardInterrupt", "ImportError", "OSError"])
@pytest.mark.slow
def test_ctrl_c_is_quiet_whenever_it_comes_and_whatever_a_library_makes_of_it(module, becomes):
    program = f"""if True:
        import signal, sys

        def interrupt(event, arguments):
            if event == "import" and arguments[0] == {module!r}:
                try:
                    signal.raise_signal(signal.SIGINT)
                except KeyboardInterrupt:
                    raise {becomes}("interrupted") from None

        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(interrupt)
        from clickstream.admin.entry import main
        main()"""
    done = subprocess.run([sys.executable, "-c", program, "import", "clicks.csv"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


def test_help_lists_every_command_under_its_job_and_begins_with_the_first_steps(offline):
    shown = re.sub(r"\x1b\[[\d;]*m", "", cli(offline, "--help").stdout)
    panels = re.findall(r"╭─ (.+?) ─(.*?)╰", shown, re.DOTALL)
    assert [title for title, _ in panels] == ["Options", *JOBS]  # A command with no job would add "Commands".
    assert re.findall(r"^│ (\w+)", panels[1][1], re.MULTILINE) == ["up", "try", "import", "stats", "tail"]
