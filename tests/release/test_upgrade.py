"""What an upgrade corrects, and how it says so."""

from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from clickstream.analytics import explore, stats
from clickstream.common.database import Database
from support import COMMAND, on_both_databases, wait_for
from support.oracle import MINUTE
from support.pipeline import cli, cli_json, drain, environment, send
from support.traffic import NOON

CLI = COMMAND[1:]
DUE = "`clickstream replay` is due"
APP = """
from clickstream.consumers import App

app = App()

@app.aggregate("page_view")
def views(event):
    yield event.site, 1
"""


def visit(user, start):
    """It comes from an ad, signs in and buys."""
    common = {"site": "default", "event_type": "page_view", "anonymous_id": f"{user}'s phone", "source": "web"}
    ad = "https://shop.example/caf%C3%A9?utm_source=fb&utm_medium=cpc"
    return [
        common | {"event_id": "ad", "user_id": common["anonymous_id"], "timestamp": start, "url": ad},
        common | {"event_id": "order", "user_id": user, "timestamp": start + MINUTE, "revenue": 400_000},
    ]


def by(query, settings, dimension, measure):
    return {row["value"]: row[measure] for row in query(settings, by=dimension)["breakdown"] if row[measure]}


@on_both_databases
def test_an_older_worker_is_stopped_and_a_replay_corrects_its_numbers(release, settings, spawn):
    def old(*arguments):
        return release.run(*CLI, *arguments, env=environment(settings))

    send(settings, visit("ann", NOON))
    old("work", "archive", "--drain")
    worker = spawn(settings, "work", "metrics", program=release.command(*CLI))
    wait_for(lambda: "Reading partitions" in worker.log())  # Each question starts an interpreter.
    wait_for(lambda: '"sessions": 2' in old("stats", "--json"))
    found = cli(settings, "doctor").stdout
    assert "clickstream migrate" in found and "is due" in " ".join(found.split())
    assert cli_json(settings, "groups", "describe", "metrics")["offsets_in"] == "this store"

    assert "older release's metrics and aggregates" in cli(settings, "stats").stderr
    send(settings, visit("bob", NOON))
    assert worker.wait(60) == 1
    assert "this worker has not. Upgrade clickstream." in worker.log() and "Traceback" not in worker.log()

    drain(settings)
    cli(settings, "work", "archive", "--drain")
    assert by(stats, settings, "channel", "revenue") == {"Paid Social": 40, "Direct": 40}
    assert any(DUE in note for note in stats(settings)["notes"])
    assert DUE in cli(settings, "verify", status=1).stderr

    cli(settings, "replay", "--from", "2026-01-02")
    assert "An older release counted the days before 2026-01-02" in " ".join(stats(settings)["notes"])
    assert "older release" not in " ".join(stats(settings, start=datetime(2026, 1, 2))["notes"])

    cli(settings, "replay")
    for query in (stats, explore):
        assert by(query, settings, "channel", "revenue") == {"Paid Social": 80}
        assert by(query, settings, "entry_page", "sessions") == {"/caf\u00e9": 2}
    assert (stats(settings)["totals"]["visitors"], stats(settings)["notes"][1:]) == (2, [])
    assert cli_json(settings, "verify")["ok"]


def test_an_older_aggregate_is_stopped_and_this_release_goes_on_from_its_sums(release, settings, spawn):
    Path("shop.py").write_text(APP)
    send(settings, visit("ann", NOON))
    release.run(*CLI, "work", "shop:app", "--drain", env=environment(settings))
    worker = spawn(settings, "work", "shop:app", program=release.command(*CLI))
    send(settings, visit("bob", NOON))
    wait_for(lambda: "Reading partitions" in worker.log())
    wait_for(lambda: '"sum": 4' in release.run(*CLI, "stats", "--by", "views", "--json", env=environment(settings)))

    assert by(stats, settings, "views", "sum") == {"default": 4}
    send(settings, visit("cy", NOON))
    assert worker.wait(60) == 1 and "this worker has not. Upgrade clickstream." in worker.log()
    cli(settings, "work", "shop:app", "--drain")
    assert by(stats, settings, "views", "sum") == {"default": 6}


@on_both_databases
def test_revenue_that_overflowed_the_releases_stats_is_summed(release, settings, database):
    send(settings, [*visit("ann", NOON), *visit("bob", NOON + 1440 * MINUTE)])
    release.run(*CLI, "work", "metrics", "--drain", env=environment(settings))
    store = Database(settings)
    each = 10**19 if database == "sqlite" else 9 * 10**18  # SQLite makes a float of what 64 bits cannot hold.
    with store.transaction() as connection:
        connection.execute(sa.text(f"UPDATE clickstream_counters SET revenue = {each} WHERE revenue > 0"))
    store.close()
    assert stats(settings)["totals"]["revenue"] == 2 * each // 10**4
