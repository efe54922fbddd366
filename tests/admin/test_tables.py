"""`tables build` and `tables list`, and the tables as another tool reads them."""

import fnmatch
import re
import shutil
import signal
from collections import Counter
from decimal import Decimal
from pathlib import Path
from random import Random

import polars as pl
import pytest

from clickstream.admin import build_tables, list_tables
from clickstream.analytics import explore, stats
from support import ROOT, on_both_storages, oracle, wait_for
from support.archive import write_archive
from support.pipeline import cli, cli_json, drain, send
from support.traffic import NOON

NAMES = ["events", "sessions", "people"]
PAGE = (ROOT / "docs/tables.md").read_text()


def order(name, amount, **fields):
    event = {"event_id": name, "user_id": name, "timestamp": NOON, "event_type": "purchase", "site": "default"}
    return event | {"source": "web", "revenue": amount * 10_000} | fields


def traffic(count, days=3):
    random = Random(1)
    times = (NOON + random.randrange(days * 24 * oracle.HOUR) for _ in range(count))
    return [oracle.signing_in(random, oracle.random_event(random, time)) for time in times]


def read(settings, url):
    storage = settings.archive.storage
    return pl.read_delta(url, storage_options=storage | {"aws_allow_http": "true"} if storage else None)


def listed(settings, verb="list"):
    return {table["name"]: table for table in cli_json(settings, "tables", verb)}


@pytest.mark.parametrize("storage", ["s3"])  # The fault suite has them on a folder.
def test_workers_keep_tables_in_which_another_tool_finds_the_revenue_of_stats(settings, spawn):
    archive = {"commit_every": "200ms", "tables_every": "1s"}
    settings = settings.replace(archive=archive, exclude=[{"source": "staging"}])
    workers = [spawn(settings, "work", "archive") for _ in range(2)]
    uncounted = [
        order("bot", 20, user_agent=oracle.GOOGLEBOT),
        order("trial", 300, source="staging"),
        order("abroad", 4000, currency="EUR"),
    ]
    late = order("late", 5, timestamp=NOON - 72 * oracle.HOUR)

    def has_taken_in(count):
        return [(table["rows"], table["behind"]) for table in list_tables(settings)] == [(count, 0)] * 3

    for events, rows, revenue in (
        ([order("ann", 1000)] * 2 + uncounted, 2, 1000),
        ([order("ann", 1000), late], 3, 1005),
    ):
        send(settings, events)
        drain(settings)
        wait_for(lambda rows=rows: has_taken_in(rows))
        tables = listed(settings)
        assert stats(settings)["totals"]["revenue"] == revenue
        assert [read(settings, tables[name]["url"])["revenue"].sum() for name in NAMES] == [revenue] * 3
    abroad = read(settings, tables["events"]["url"]).filter(user_id="abroad")
    assert abroad.select("revenue", "original_revenue", "currency").rows() == [(0, 4000, "EUR")]
    assert [worker.poll() for worker in workers] == [None, None]


@on_both_storages
def test_list_says_how_far_behind_they_are_and_build_catches_up(offline):
    assert "nothing to build" in cli(offline, "tables", "build").stdout
    write_archive(offline, [order("ann", 1), order("ann", 1), order("bob", 20)])
    assert [(t["name"], t["rows"], t["behind"]) for t in listed(offline).values()] == [(n, None, 3) for n in NAMES]
    assert "not built yet" in cli(offline, "tables", "list").stdout

    built = listed(offline, "build")
    assert built == listed(offline)
    assert [(table["rows"], table["behind"]) for table in built.values()] == [(2, 0)] * 3

    write_archive(offline, [order("eve", 300)])
    shown = cli(offline, "tables", "list").stdout
    assert re.search(r"events +2 .* 1 *\n", shown) and "newer records" in shown
    assert all(table["url"] in shown for table in built.values())
    assert read(offline, built["events"]["url"])["revenue"].sum() == 21
    assert "all that is in the archive" in cli(offline, "tables", "build").stdout
    assert read(offline, built["events"]["url"])["revenue"].sum() == 321


@pytest.mark.slow
def test_deleting_them_loses_nothing(offline):
    write_archive(offline, traffic(300))
    url = listed(offline, "build")["events"]["url"]
    events, answer = read(offline, url).sort("partition", "offset"), explore(offline, by="channel")
    shutil.rmtree(Path(url).parent)
    assert listed(offline)["events"]["rows"] is None
    assert explore(offline, by="channel") == answer
    steps = []
    build_tables(offline, progress=lambda *step: steps.append(step))
    assert steps[0] == ("Building the tables", 0, 300)
    assert read(offline, url).sort("partition", "offset").equals(events)


@pytest.mark.slow
def test_ctrl_c_changes_no_answer_and_the_next_build_finishes(offline, spawn):
    write_archive(offline, traffic(300, days=12))
    answer, url = explore(offline, by="channel"), list_tables(offline)[0]["url"]
    process = spawn(offline, "tables", "build")
    wait_for(Path(url).parent.exists)
    process.send_signal(signal.SIGINT)
    assert (process.wait(), process.log()) == (1, "Error: Interrupted. Run it again to go on from here.\n")
    assert explore(offline, by="channel") == answer
    build_tables(offline)
    assert len(read(offline, url)) == answer["totals"]["events"]


def test_the_documented_readers_and_columns_are_right(offline, monkeypatch):
    write_archive(offline, log := traffic(300))
    tables = build_tables(offline)
    monkeypatch.setenv("CLICKSTREAM_DATA_DIR", str(offline.data_dir))
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], found := {})

    revenue, channels = 0, Counter()
    for (_, grain, _, dimension, value), measures in oracle.count(log).items():
        if grain == "day":
            revenue += measures.get("revenue", 0) * (not dimension)
            channels[value] += measures.get("sessions", 0) * (dimension == "channel")
    assert found["revenue"] == Decimal(revenue) / 10_000
    assert dict(found["channels"]) == +channels

    for table in tables:
        described = re.search(rf"^`{table['name']}` has a row.*?\n\n(.*?)\n\n", PAGE, re.DOTALL | re.MULTILINE)[1]
        names = re.findall(r"`(.+?)`", "".join(row.split("|")[1] for row in described.splitlines()))
        columns = read(offline, table["url"]).columns
        assert [name for name in names if not fnmatch.filter(columns, name)] == []
