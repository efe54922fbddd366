"""A release stores everything that it can, and today's code carries on from there."""

import json
import re
import socket
import sqlite3
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest

from clickstream.analytics import explore, sql, stats
from clickstream.consumers.archive.rows import outdated_files
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.archive.upkeep import upkeep
from clickstream.consumers.metrics.definition import Definition
from clickstream.consumers.store import Store, tables
from clickstream.producers.importer import ImportOptions
from clickstream.producers.importer.run import read_files
from clickstream.schemas.dimensions import FIRST_DIMENSIONS
from support import COMMAND, oracle, wait_for
from support.archive import archived
from support.collector import post, request
from support.oracle import HOUR, MINUTE
from support.pipeline import cli, cli_json, environment, send, send_raw, stored_counters
from support.tables import build, published
from support.traffic import NOON

APP = """
import os
from clickstream.consumers import App, PermanentError

app = App()

@app.aggregate("purchase")
def bought(event):
    yield event.site, 1

@app.handler("purchase", start="beginning", bots=True)
def remind(event, ctx):
    if ctx.timer:
        print(event.user_id, ctx.state["purchases"], file=open("reminded.txt", "a"))
    else:
        ctx.state["purchases"] = ctx.state.get("purchases", 0) + 1
        ctx.schedule("reminder", after="1h")

@app.handler("refund", start="beginning")
def repay(event, ctx):
    if not os.path.exists("mended"):
        raise PermanentError("the bank is closed")
    print(event.event_id, file=open("repaid.txt", "a"))
"""
SEND = """
import json, sqlite3
from clickstream.producers import ClickProducer, outbox
from clickstream.schemas import ClickEvent

log = json.load(open("log.json"))
*sent, kept = (ClickEvent(**e | {"revenue": e["revenue"] and e["revenue"] / 10_000}) for e in log)
with ClickProducer() as producer:
    for event in sent:
        producer.send(event)
with sqlite3.connect("shop.db") as connection:
    outbox.add(connection, kept)
"""
ROUTES = [
    "retention?from=2026-01-01&to=2026-01-09",
    "funnel?period=all&step=page_view&step=purchase&by=event_type",
    "users?from=2026-01-01&to=2026-01-03&by=page",
    "journey?period=all&user=u1",
    "breakdown?from=2026-01-01&to=2026-01-03",
]
CLI = COMMAND[1:]


def traffic(seed, start):
    """Nobody has a day of only automatic events, which the first release's retention took for a visit."""

    def day(event):
        return event["site"], event["user_id"], event["timestamp"] // (24 * HOUR)

    random = Random(seed)
    log = [oracle.random_event(random, start + step * MINUTE, users=12) for step in range(300)]
    active = {day(e) for e in log if e["event_type"] not in oracle.PASSIVE and e["user_agent"] != oracle.GOOGLEBOT}
    return [event for event in log if day(event) in active]


def plain(name, kind, time):
    """As the spool and the outbox send it."""
    event = dict.fromkeys(oracle.random_event(Random(0), 0))
    return event | {"event_id": name, "user_id": "u1", "event_type": kind, "timestamp": time, "site": "default"}


def started(process, words):
    process.url = wait_for(lambda: re.search(rf"{words} (http://[\d.:]+)", process.log()))[1]
    return process


def answers(dashboard):
    return [request(started(dashboard, "is at"), "GET", f"/api/{route}").body for route in ROUTES]


def holds(new, old):
    """Whether an answer has all that the old one had. It may have more keys, and other notes."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items() if key != "notes")
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.fixture
def stored(release, settings, spawn):
    def old(*arguments):
        return release.run(*CLI, *arguments, env=environment(settings))

    log = [*traffic(1, NOON + 9 * HOUR), plain("refund", "refund", NOON) | {"source": "till"}]
    waiting = [plain(name, "click", NOON) | {"source": "till"} for name in ("in-outbox", "in-spool")]
    Path("shop.py").write_text(APP)
    Path("log.json").write_text(json.dumps([*log, waiting[0]]))
    old("relay", "--url", "sqlite:///shop.db", "--drain")
    release.run("-c", SEND, env=environment(settings))
    send_raw(settings, [b"no event"])
    for group in ("metrics", "archive", "shop:app"):
        old("work", group, "--drain")
    for suffix in ("csv", "jsonl", "parquet"):
        old("export", f"export.{suffix}")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = settings.replace(kafka={"bootstrap_servers": f"127.0.0.1:{closed.getsockname()[1]}"})
        collector = spawn(down, "collect", "--port", 0, program=release.command(*CLI))
        assert post(started(collector, "Collecting at"), waiting[1]).status == 200
        collector.kill()
    dashboard = spawn(settings, "dashboard", "--port", 0, program=release.command(*CLI))
    return SimpleNamespace(log=log, waiting=waiting, answers=answers(dashboard))


def sessions_by(report):
    return {row["value"]: row["sessions"] for row in report["breakdown"] if row["sessions"]}


@pytest.mark.parametrize(("database", "storage"), [("sqlite", "folder"), ("postgresql", "s3")])
def test_all_that_a_release_stored_opens_and_goes_on(stored, settings, spawn):
    assert not any("error" in answer for answer in stored.answers)
    for new, old in zip(answers(spawn(settings, "dashboard", "--port", 0)), stored.answers, strict=True):
        assert holds(new, old), (new, old)

    # Exports are still known as such: no derived column becomes a property.
    for suffix in ("csv", "jsonl", "parquet"):
        with read_files(settings, [f"export.{suffix}"], ImportOptions(), lambda *_: None) as (_, staging):
            events = [event for batch in staging.in_time_order() for event in batch.to_pylist()]
        expected = {(event["event_id"], event["url"], event["revenue"], None) for event in stored.log}
        assert {(e["event_id"], e["url"], e["revenue"], e["properties"]) for e in events} == expected

    # New events copy old ones, fall inside old sessions and carry them on.
    later = [*stored.log[:20], *traffic(2, NOON + 13 * HOUR)]
    send(settings, later)
    cli(settings, "relay", "--url", "sqlite:///shop.db", "--drain")
    assert cli_json(settings, "spool", "drain") == {"sent": 1}
    with closing(sqlite3.connect("shop.db")) as connection:
        assert connection.execute("SELECT count(*) FROM clickstream_outbox").fetchone() == (0,)
    for group in ("metrics", "archive", "shop:app"):
        cli(settings, "work", group, "--drain")
    log = [*stored.log, *later, *stored.waiting]
    counted = oracle.count(log)
    assert stored_counters(settings) == {key: n for key, n in counted.items() if key[3] in ("", *FIRST_DIMENSIONS)}

    # Dead letters, pending work, users' state and timers.
    assert {letter["reason"] for letter in cli_json(settings, "dlq", "list")} == {"unknown_format", "handler_failed"}
    Path("mended").touch()
    assert cli_json(settings, "dlq", "redrive", "--reason", "handler_failed")["redriven"] == 1
    with Store(settings) as store, store.transaction() as connection:
        connection.execute(tables.work.update().values(due=0))
    cli(settings, "work", "shop:app", "--drain")
    assert Path("repaid.txt").read_text() == "refund\n"
    purchases = list({event["event_id"]: event for event in log if event["event_type"] == "purchase"}.values())
    users = [event["user_id"] for event in purchases]
    assert sorted(Path("reminded.txt").read_text().splitlines()) == sorted({f"{u} {users.count(u)}" for u in users})
    bought = sum(row["sum"] for row in stats(settings, by="bought")["breakdown"])
    assert bought == sum(event["user_agent"] != oracle.GOOGLEBOT for event in purchases)

    # A newer dimension: queries derive it at once, and the live numbers have it after a replay.
    terms = {}
    for (_, grain, _, dimension, value), measures in counted.items():
        if (grain, dimension) == ("day", "utm_term"):
            terms[value] = terms.get(value, 0) + measures["sessions"]
    assert len(terms) == 2 and sessions_by(explore(settings, by="utm_term")) == terms
    build(settings)
    assert Counter(row["utm_term"] for row in published(settings, "sessions")) == terms
    before = stats(settings, by="utm_term")
    assert not before["breakdown"] and any("`clickstream replay` adds" in note for note in before["notes"])
    assert "without utm_term and" in cli(settings, "doctor").stdout
    cli(settings, "replay")
    assert stored_counters(settings) == counted
    assert sessions_by(stats(settings, by="utm_term")) == terms
    assert cli_json(settings, "verify")["ok"]

    # Upkeep writes it into the old rows, for other programs to read, and changes no answer.
    everything = 'SELECT * EXCLUDE (enrichment) FROM all_records ORDER BY partition, "offset"'
    rows = sql(settings, everything)
    assert upkeep(settings.replace(archive={"upkeep_every": "1ms"}), threading.Event())
    assert outdated_files(Archive(settings).open(), Definition.of(settings)) == []
    assert sql(settings, everything) == rows and len(rows) == len(log)
    assert [row["utm_term"] for row in archived(settings)] == [row["utm_term"] for row in rows]
