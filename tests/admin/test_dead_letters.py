import base64
import json
import threading
from pathlib import Path

import pytest

from clickstream.admin.dead_letters import LetterFilter, list_letters, redrive, show_letter
from clickstream.admin.replay import replay
from clickstream.analytics import stats
from clickstream.common import ClickstreamError
from clickstream.schemas.wire import codec
from support.pipeline import cli, cli_json, drain, read_topic, send_raw

NOON = 1_767_268_800_000
UNDATED = json.dumps({"page": "/buy", "timestamp": "soon", "plan": "pro"}).encode()


@pytest.fixture
def failed(settings):
    send_raw(settings, [b"\xff\x1b[2J", UNDATED, None], partition=1, headers=[("trace", b"abc")])
    drain(settings)
    return settings


def test_a_record_that_two_groups_failed_on_is_listed_and_redriven_once(failed):
    drain(failed.replace(group_prefix=f"{failed.topic.name}-second"))
    letters = cli_json(failed, "dlq", "list")
    assert [(letter["reason"], letter["partition"], letter["offset"], len(letter["groups"])) for letter in letters] == [
        ("unknown_format", 1, 0, 2),
        ("invalid_event", 1, 1, 2),
        ("tombstone", 1, 2, 2),
    ]
    assert len(list_letters(failed, LetterFilter(group="metrics", reason="tombstone"))) == 1
    assert "invalid_event" in cli(failed, "dlq", "list").stdout
    assert cli_json(failed, "dlq", "redrive", "--dry-run")["redriven"] == 3
    assert len(read_topic(failed)) == 3
    cli(failed, "dlq", "redrive")
    records = read_topic(failed)
    assert [(again.key(), again.value()) for again in records[3:]] == [(r.key(), r.value()) for r in records[:3]]
    assert {"trace": b"abc", "first-position": b"0-1-1"}.items() <= dict(records[4].headers()).items()


def test_one_that_fails_again_keeps_its_first_position(failed):
    for _ in range(2):
        assert redrive(failed, LetterFilter(ids=["0-1-1"])) == ["0-1-1"]
        drain(failed)
    assert not any(letter["resolved"] for letter in list_letters(failed, LetterFilter()))
    attempts = {letter["id"]: letter["attempts"] for letter in list_letters(failed, LetterFilter())}
    assert attempts == {"0-1-0": 1, "0-1-1": 3, "0-1-2": 1}
    assert show_letter(failed, "0-1-1")["headers"] == [{"name": "trace", "value": "abc"}]


def test_after_an_upgrade_a_second_redrive_and_a_replay_count_nothing_twice(settings, monkeypatch):
    def older_release(value):
        raise codec.UnreadableRecord("bad_json", "too new")

    send_raw(settings, [json.dumps({"userId": "a", "timestamp": NOON}).encode()], key=None, partition=3)
    with monkeypatch.context() as patch:
        patch.setattr(codec, "_read_json", older_release)
        patch.setattr("clickstream.schemas.wire.batch._JSON_STARTS", b"")
        drain(settings)
    assert [redrive(settings, LetterFilter(ids=ids)) for ids in ([], [], ["0-3-0"])] == [["0-3-0"], [], ["0-3-0"]]
    drain(settings)
    assert (stats(settings)["totals"]["events"], stats(settings)["totals"]["duplicates"]) == (1, 1)
    replay(settings, threading.Event())
    assert (stats(settings)["totals"]["events"], stats(settings)["totals"]["duplicates"]) == (1, 2)


def test_show_gives_every_byte_and_none_acts_on_the_terminal(failed):
    assert base64.b64decode(cli_json(failed, "dlq", "show", "0-1-0")["value_base64"]) == b"\xff\x1b[2J"
    send_raw(failed, [b"\x1b[2J"], partition=1)
    drain(failed)
    assert "\\x1b[2J" in cli(failed, "dlq", "show", "0-1-3").stdout


def test_an_export_is_mended_and_imported(failed):
    cli(failed, "dlq", "export", "letters.jsonl")
    file = Path("letters.jsonl")
    file.write_text(file.read_text().replace('"soon"', str(NOON)))
    assert "exists already" in cli(failed, "dlq", "export", file, status=1).stderr
    report = cli_json(failed, "import", file)
    assert (report["sent"], report["rejected"]) == (1, 2)
    drain(failed)
    assert [(row["value"], row["page_views"]) for row in stats(failed, by="page")["breakdown"]] == [("/buy", 1)]


def test_a_position_that_kafka_gave_to_two_records_has_two_letters(failed):
    again = {"first-position": "0-1-1", "first-timestamp": "5", "earlier-attempts": "0"}
    send_raw(failed, [b"another"], partition=1, headers=again)
    drain(failed)
    assert show_letter(failed, "0-1-1.2")["value"] == "another"
    redrive(failed, LetterFilter(ids=["0-1-1"]))
    assert [letter["id"] for letter in list_letters(failed, LetterFilter()) if letter["resolved"]] == ["0-1-1"]


@pytest.mark.parametrize(
    ("selection", "nearest"),
    [({"ids": ["0-1-0", "0-1-22"]}, "0-1-2"), ({"reason": "tomb"}, "tombstone"), ({"group": "metric"}, "metrics")],
)
def test_a_wrong_selection_sends_nothing(failed, selection, nearest):
    with pytest.raises(ClickstreamError, match=f"Did you mean '{nearest}'"):
        redrive(failed, LetterFilter(**selection))
    assert len(read_topic(failed)) == 3
