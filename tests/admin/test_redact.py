"""`redact` on history, and on what quotes an event."""

import json
import threading
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from clickstream.admin import redact as module
from clickstream.admin import work_app
from clickstream.admin.dead_letters.files import export_letters
from clickstream.admin.dead_letters.reading import LetterFilter, list_letters, show_letter
from clickstream.admin.redact import redact
from clickstream.admin.replay import replay
from clickstream.analytics import verify, violations
from clickstream.common import ClickstreamError
from clickstream.consumers import App
from clickstream.producers.collector.refusals import Refusals
from clickstream.producers.importer import ImportOptions, import_files
from support import on_both_storages, oracle
from support.archive import archived, stored_bytes
from support.bridging import drain_bridge, make_topic, produce
from support.collector import post, start_collector
from support.erasing import store_bytes
from support.pipeline import cli, drain, drain_archive, expire, read_topic, send, send_raw, stored_counters
from support.plans import planned
from support.tables import build, published
from support.traffic import NOON

DAY = 24 * oracle.HOUR
NEVER = threading.Event()
app = App()


@app.aggregate("*")
def titles(event):
    return [(event.title or "none", 1)]


def events(step, days, address=None):
    """With an address, or else as they are to be. Every third has one, of four."""
    random, made = Random(step), []
    for n in range(30):
        event = oracle.random_event(random, NOON + days[n % len(days)] * DAY + step * 60_000 + n * 1000)
        if n % 3 == 0:
            text = address.format(n % 4) if address else "[redacted]"
            url = f"https://shop.example/u/{text.replace('@', '%40')}?utm_source={text}&utm_medium=email"
            event |= {"url": url, "title": text, "element": text, "properties": f'{{"to":["{text}"]}}'}
        made.append(event)
    return made


LEAK = "marker{}@shop.example"


def history(settings):
    """The last day's were counted as they were, and the archive gets them only once it has the setting."""
    send(settings, events(0, [0, 2], LEAK))
    drain_archive(settings)
    send(settings, events(1, [5], LEAK))
    drain(settings)
    work_app(app, settings, NEVER, drain=True)
    return settings.replace(redact=["email"])


@on_both_storages
def test_history_becomes_what_it_would_have_been_with_the_setting(settings, monkeypatch):
    settings = history(settings)
    drain_archive(settings)
    build(settings)
    before = stored_bytes(settings), stored_counters(settings)
    plan = redact(settings)
    assert (plan["events"], plan["in_kafka"], plan["days"]) == (10, 20, ["2026-01-01", "2026-01-03", "2026-01-06"])
    assert {"field": "title", "events": 10, "examples": ["[redacted]"]} in plan["fields"]
    assert (stored_bytes(settings), stored_counters(settings)) == before

    first = redact(settings, execute=True)
    assert (first["events"], first["remaining"]["counter_values"]) == (10, 0)
    assert "the aggregate titles" in [each["what"] for each in first["unreachable"]]
    assert not verify(settings, app=app)["ok"]
    second = redact(settings, execute=True, app=app)
    assert (second["events"], second["recounted"]["titles"]["days"]) == (0, plan["days"])
    assert verify(settings, app=app)["ok"]

    expected = events(0, [0, 2]) + events(1, [5])
    monkeypatch.setitem(oracle.URLS, expected[0]["url"], ("/u/[redacted]", "[redacted]", "email", *oracle.UNTAGGED[2:]))
    assert stored_counters(settings) == oracle.count(expected)
    assert sorted(row["url"] or "" for row in archived(settings)) == sorted(e.get("url") or "" for e in expected)
    assert {row["url"] for row in published(settings, "events")} == {row["url"] for row in archived(settings)}
    files = b"".join(file.read_bytes() for file in settings.data_dir.glob("*.db*"))
    assert files
    assert b"marker" not in stored_bytes(settings) + files + repr([plan, first, second]).encode()
    assert redact(settings, app=app)["days"] == []
    replay(settings, NEVER)
    assert stored_counters(settings) == oracle.count(expected)


def test_it_resumes_once_the_archive_no_longer_shows_what_has_changed(settings, monkeypatch):
    send(settings, [event | {"title": "marker@shop.example"} for event in events(0, [0])])  # In no metric.
    drain(settings), drain_archive(settings), work_app(app, settings, NEVER, drain=True)
    expire(settings)
    settings = settings.replace(redact=["email"])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(module, "purge", lambda _: 1 / 0)
        redact(settings, execute=True, app=app)
    plan = cli(settings, "redact")
    assert "redact 0 event(s)" in plan.stdout
    assert "count 1 day(s) again" in plan.stdout
    assert redact(settings, execute=True, app=app)["recounted"]["titles"]["days"] == ["2026-01-01"]
    assert verify(settings, app=app)["ok"]
    assert b"marker" not in stored_bytes(settings)


def test_counters_that_the_archive_cannot_give_again_are_reported(settings):
    send(settings, events(0, [0], LEAK))
    drain(settings), expire(settings)
    report = redact(settings.replace(redact=["email"]), execute=True)
    assert report["remaining"] == {"counter_values": report["counter_values"], "days": ["2026-01-01"]}
    assert report["unreachable"][0]["what"] == "counters that still match"


def test_it_redacts_refusals_and_the_names_of_blocked_events(settings):
    settings = planned(settings, "block")
    rows = [{"userId": "ann", "timestamp": NOON, "eventType": f"mail {LEAK.format(n)}"} for n in range(2)]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    import_files(settings, ["in.jsonl"], ImportOptions())
    with closing(Refusals(settings)) as refusals:
        refusals.add("not_found", "There is no such route.", f"/{LEAK.format(0)}")
    assert b"/marker" in store_bytes(settings)
    redact(settings.replace(redact=["email"]), execute=True)
    assert [(row["event_type"], row["blocked"]) for row in violations(settings)["violations"]] == [
        ("mail [redacted]", 2)
    ]
    assert b"marker" not in store_bytes(settings)


def test_without_the_setting_it_says_so(offline):
    with pytest.raises(ClickstreamError, match="setting redact is empty"):
        redact(offline, execute=True)


def test_dead_letters_rejects_and_errors_quote_no_match(settings, spawn, caplog):
    bad = {"userId": "ann@shop.example", "timestamp": "marker@shop.example", "url": "/marker%40shop.example"}
    send_raw(settings, [json.dumps(bad).encode()])
    drain(settings)  # This letter is from before the setting.
    caplog.clear()
    settings = settings.replace(redact=["email"])
    send_raw(settings, [json.dumps(bad).encode(), b"marker@shop.example"], headers=[("to", b"marker@shop.example")])
    drain(settings)
    make_topic(settings, other := f"{settings.topic.name}-other")
    produce(settings, other, [bad | {"timestamp": NOON}] * 3 + [bad])
    drain_bridge(settings, other)
    collector = start_collector(spawn, settings)
    answer = post(collector, [{"url": bad["url"]}, {"userId": "a", "revenue": "marker@shop.example"}])
    Path("in.jsonl").write_text("\n".join(map(json.dumps, [bad | {"timestamp": NOON}, bad])))
    rejects = import_files(settings, ["in.jsonl"], ImportOptions()).rejects_file.read_text()

    _, *new = sorted(read_topic(settings, settings.dead_letter_topic), key=lambda letter: letter.timestamp())
    written = [(letter.value(), letter.headers()) for letter in new]
    shown = [show_letter(settings, letter["id"]) for letter in list_letters(settings, LetterFilter())]
    exported = list(export_letters(settings, LetterFilter()))
    assert (len(written), len(shown)) == (4, 5)
    assert json.loads(exported[0])["userId"] == json.loads(json.loads(rejects)["row"])["userId"] == bad["userId"]
    for text in map(repr, (*written, *shown, *exported, answer, rejects, caplog.text)):
        assert "marker" not in text
        assert "[redacted]" in text
