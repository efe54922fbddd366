"""Counting some days again, once events of theirs have left the archive or changed in it."""

import re
import sys
import threading
from collections import Counter
from datetime import timedelta
from pathlib import Path
from random import Random
from unittest import mock

import polars as pl
import pytest

from clickstream.admin import work_app
from clickstream.admin.groups import set_paused
from clickstream.admin.replay import catch_up_archive, not_recountable, prune, recount, replay, revert
from clickstream.admin.replay.prune import _freeze
from clickstream.admin.replay.recount import Recount
from clickstream.admin.replay.switch import Filler
from clickstream.analytics import verify
from clickstream.common import ClickstreamError
from clickstream.common.times import from_ms, now_ms
from clickstream.consumers import App, TryAgainLater
from clickstream.consumers.app.aggregates import aggregates_of
from clickstream.consumers.archive.contents import EXPIRED_BEFORE, set_properties
from clickstream.consumers.archive.files import sizes
from clickstream.consumers.archive.rewriting import Selection, rewrite
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.metrics.definition import Definition
from clickstream.consumers.metrics.projection import MetricsProjection
from clickstream.consumers.store import Store, counter_piles
from clickstream.consumers.store.generations import current_generation
from clickstream.consumers.store.scrub import scrub
from support import on_both_databases, on_both_storages, on_seeds, oracle, wait_for, warm
from support.archive import batch, write_archive
from support.oracle import HOUR, MINUTE
from support.pipeline import committed, drain, drain_archive, has_counted, scattered_at_random, send, stored_counters
from support.stored import file_bytes, rows_holding
from support.traffic import Traffic

pytestmark = pytest.mark.slow

DAY = 24 * HOUR
FIRST = 1_774_483_200_000
"""26 March 2026, three days before Europe's clocks change."""
MARKER = b"m4rk"
MARKED, PLAIN = "https://shop.example/m4rk", "https://shop.example"
GO_ON = threading.Event()


def unmarked(event):
    return event | {"url": PLAIN} if event["url"] == MARKED else event


def take_out(settings, log, is_redacted=False):
    """The log once its marked events are removed or changed, as the archive's now are, and their hours."""
    alter = (lambda rows: rows.with_columns(url=pl.lit(PLAIN))) if is_redacted else None
    rewrite(settings, Selection(["url"], lambda rows: rows["url"] == MARKED), alter)
    hours = {event["timestamp"] // HOUR for event in log if event["url"] == MARKED}
    return [unmarked(event) for event in log if is_redacted or event["url"] != MARKED], hours


def count(settings, store, events, random=None):
    """Into the archive, and by two workers, whose notes to each other are left in the inbox."""
    write_archive(settings, events)
    workers = [MetricsProjection(settings, store) for _ in range(2)]
    for number, worker in enumerate(workers):
        worker.partition_count = 4
        worker.claim([number, number + 2])
    while events:
        size = random.choice((5, 40, 400)) if random else len(events)
        rows, moves = batch(workers[0].positions(), events[:size])
        for number, worker in enumerate(workers):
            if its := [move for move in moves if move.partition % 2 == number]:
                with scattered_at_random(random or Random(0)):
                    worker.apply(rows.filter(pl.col("partition") % 2 == number), its)
        events = events[size:]
    return lambda: [worker.apply_inbox() for worker in workers]


def visits(random, days, number):
    """Short ones, many of them near midnight, and a few that last for days. Few users share fewer browsers."""
    events = []
    for _ in range(number):
        time = (
            FIRST
            + random.randrange(days) * DAY
            + random.choice((random.randrange(288), random.randrange(-36, 6))) * 5 * MINUTE
        )
        who = oracle.signing_in(random, oracle.random_event(random, time, users=4), browsers=2)
        for _ in range(random.choices((1, 4, 12, 130), (8, 8, 4, 1))[0]):
            event = oracle.random_event(random, time) | {"site": "default", "user_id": who["user_id"]}
            if event["user_agent"] == oracle.GOOGLEBOT and random.random() < 0.95:
                event["user_agent"] = None
            if random.random() < 0.15:  # Someone signs in or out.
                events.append(oracle.signing_in(random, event, browsers=2))
            else:
                events.append(event | {"anonymous_id": random.choice((None, who.get("anonymous_id")))})
            time += random.choice((5, 25, 30, 30)) * MINUTE
    return events + copies(random, events, 10)


def copies(random, events, number):
    shifts = (0, 0, 50 * MINUTE, -50 * MINUTE)
    return [
        unmarked(e) | {"timestamp": e["timestamp"] + random.choice(shifts)} for e in random.choices(events, k=number)
    ]


def expected(parts, freezes, settings):
    """The days before each freeze have the parts up to it. What comes for them later is only reported."""
    counted, late, counters = [], Counter(), {}
    for part, start, end in zip(parts, [0, *freezes], [*freezes, 1 << 60], strict=True):
        counted += [event for event in part if event["timestamp"] >= start]
        for event in (event for event in part if event["timestamp"] < start):
            for grain in ("minute", "hour", "day"):
                late[event["site"], grain, oracle.bucket(event["timestamp"], grain, settings.zone), "", ""] += 1
        found = oracle.count(counted, settings.timezone, settings.session_gap)
        counters |= {key: sums for key, sums in found.items() if start <= key[2] < end}
    return counters | {key: counters.get(key, {}) | {"frozen_events": number} for key, number in late.items()}


@on_seeds(sqlite=3, postgresql=2)
def test_numbers_equal_the_oracle_and_stay_so(offline, seed):
    random = Random(seed)
    settings = offline.replace(
        timezone=random.choice(("UTC", "Europe/London", "Asia/Kolkata", "America/Los_Angeles")),
        session_gap=timedelta(minutes=random.choice((30, 30, 150))),
    )
    log, disorder = visits(random, 8, random.choice((10, 30))), random.choice((0, HOUR, 4 * DAY))
    log.sort(key=lambda event: event["timestamp"] + random.uniform(0, disorder))
    for one in random.sample(log, random.choice((1, 1, 3))):
        near = random.choice((0, HOUR, 12 * HOUR))
        for event in log:
            if event["user_id"] == one["user_id"] and abs(event["timestamp"] - one["timestamp"]) <= near:
                event["url"] = MARKED
    days = sorted(random.sample(range(1, 7), random.choice((0, 0, 1, 2))))
    cuts = sorted(random.sample(range(len(log) // 2, len(log)), len(days)))
    parts, freezes = [log[first:end] for first, end in zip([0, *cuts], [*cuts, None], strict=True)], []

    with Store(settings) as store, mock.patch.object(counter_piles, "_LARGEST_PIECE", random.choice((60, 16_384))):
        for part, day in zip(parts, days, strict=False):
            settle, before = count(settings, store, part, random), from_ms(FIRST + day * DAY + 12 * HOUR)
            freezes.append(_freeze(store, GO_ON, settings.group("metrics"), before, lambda _, settle=settle: settle()))
        count(settings, store, parts[-1], random)
        is_redacted = random.random() < 0.25
        _, hours = take_out(settings, log, is_redacted)
        parts = [[unmarked(event) for event in part if is_redacted or event["url"] != MARKED] for part in parts]

        other = settings.replace(timezone="Asia/Tokyo", session_gap="5m", count_bots=True)
        Recount(other, store, None, GO_ON).run(hours)
        assert stored_counters(settings) == expected(parts, freezes, settings)
        assert not rows_holding(settings, MARKER)

        # A removed event that is sent again is no duplicate.
        later = [unmarked(event) for event in log if event["url"] == MARKED][::2] + copies(random, log, 20)
        later += [
            oracle.signing_in(random, e | {"event_id": f"l{n}"}, 2) for n, e in enumerate(copies(random, log, 40))
        ]
        count(settings, store, later, random)()
    assert stored_counters(settings) == expected([*parts[:-1], parts[-1] + later], freezes, settings)


def busy_days(number, first=FIRST):
    """Sessions at all hours, so that no midnight is free of them."""
    random = Random(3)
    return [
        oracle.signing_in(random, oracle.random_event(random, start, 10**6), 10**6)
        | {"timestamp": start + step * 20 * MINUTE, "user_id": f"u{start}", "user_agent": None}
        for start in range(first, first + number * DAY, 30 * MINUTE)
        for step in range(3)
    ]


def person(time):
    """Who signs in, and has the marker in both ids and in every page."""
    plain = oracle.random_event(Random(1), time) | {"url": MARKED, "user_agent": None, "event_type": "page_view"}
    return [
        plain | {"event_id": f"p{time + n}", "timestamp": time + n * MINUTE, "user_id": user, "anonymous_id": "m4rk-b"}
        for n, user in enumerate(("m4rk-b", "m4rk-b", "m4rk-u", "m4rk-u"))
    ]


def recounted(settings, hours, aggregate=None):
    with Store(settings) as store:
        return Recount(settings, store, aggregate, GO_ON).run(hours)


def counted(settings, log):
    with Store(settings) as store:
        count(settings, store, log)()


@on_both_storages
def test_only_the_day_and_its_neighbours_are_read(offline):
    """A monitor that is excluded, and a bot, never pause."""
    settings = offline.replace(timezone="Europe/Berlin", exclude=[{"source": "monitor"}])
    log = busy_days(8) + person(FIRST + 4 * DAY + 12 * HOUR)
    bot = [event | {"user_id": "bot", "user_agent": oracle.GOOGLEBOT} for event in busy_days(8)]
    counted(settings, log + bot + [event | {"user_id": "ping", "source": "monitor"} for event in busy_days(8)])
    log, hours = take_out(settings, log)
    archive = Archive(settings)
    others = [name for name in sizes(archive) if re.search(r"day=2026-(03-2[678]|04-0[12])/", name)]
    assert len(others) == 5
    for name in others:  # DuckDB takes its columns from the newest, which has the last visit's end.
        archive.files.delete_file(name)
        if archive.is_local:  # DuckDB makes sure that each is there.
            Path(archive.name, name).write_text("unreadable")
    assert recounted(settings, hours) == {"days": ["2026-03-30"], "left_days": [], "whole_from": None}
    assert stored_counters(settings) == oracle.count(log + bot, "Europe/Berlin")


def test_a_piece_of_another_day_keeps_no_bytes_in_its_padding(offline, monkeypatch):
    monkeypatch.setattr(counter_piles, "_LARGEST_PIECE", 2)
    page = person(FIRST)[0]
    log = [
        page | {"user_id": "ann", "anonymous_id": None, "timestamp": FIRST + day * DAY + 12 * HOUR, "url": url}
        for day, url in enumerate((PLAIN, MARKED, PLAIN))
    ]
    counted(offline, log)
    assert recounted(offline, take_out(offline, log)[1])["days"] == ["2026-03-27"]
    assert not rows_holding(offline, MARKER)


@pytest.mark.parametrize("loss", ["expired", "gap"])
def test_a_day_that_the_archive_lacks_is_left_and_reported(offline, loss, monkeypatch):
    lost, rest = (
        busy_days(1),
        person(FIRST + DAY + 12 * HOUR) + busy_days(3, FIRST + DAY) + person(FIRST + 3 * DAY + 12 * HOUR),
    )
    counted(offline, lost + rest)
    rewrite(offline, Selection([], lambda rows: rows["timestamp"] < from_ms(FIRST + DAY)))
    lacking = {EXPIRED_BEFORE: str(FIRST + DAY)} if loss == "expired" else {"clickstream.gap.0.0.0": f"5.{FIRST + DAY}"}
    set_properties(Archive(offline).open(), lacking)
    hours = take_out(offline, rest)[1] | {FIRST // HOUR + 12}
    report = recounted(offline, hours)
    assert report == {"days": ["2026-03-29"], "left_days": ["2026-03-26", "2026-03-27"], "whole_from": "2026-03-28"}
    monkeypatch.setitem(oracle.URLS, MARKED, ("/m4rk", *oracle.UNTAGGED))
    assert stored_counters(offline) == oracle.count(lost + rest[:-4])


def shop(waits=()):
    app, waits = App(), list(waits)

    @app.aggregate("#", every="minute", users=True, percentiles=[50])
    def pages(event):
        if waits and waits.pop():
            raise TryAgainLater("not yet")
        return [(event.url or "none", len(event.event_id))]

    @app.aggregate("#")
    def types(event):
        return [(event.event_type, 1)]

    return app


def test_aggregates_are_recounted_and_others_reported(settings):
    today = now_ms() // DAY * DAY
    log, app = busy_days(3, today - 3 * DAY) + person(today - 2 * DAY + 12 * HOUR), shop()
    send(settings, log)
    drain_archive(settings)
    drain(settings)
    work_app(app, settings, GO_ON, drain=True)
    replay(settings, GO_ON, group="types", app=app)
    set_paused(settings, settings.group("metrics"), True)
    send(settings, busy_days(1, today))
    log, hours = take_out(settings, log)

    assert set(not_recountable(settings)) == {"pages", "types"}
    changed = shop(waits=[False] * 20 + [True] + [False] * 30)
    aggregates = aggregates_of(changed) | {"types": aggregates_of(changed)["pages"]}
    with mock.patch.object(sys.modules[Recount.__module__], "aggregates_of", lambda _: aggregates):
        report = recount(settings.replace(worker={"minute_retention": "1h"}), hours, GO_ON)
    assert report["left"]["types"].startswith("Its code has changed. Run `clickstream replay types")
    assert [each["days"] for each in report["groups"].values()] == [[f"{from_ms(today - 2 * DAY):%Y-%m-%d}"]] * 2
    assert not rows_holding(settings, MARKER)
    assert stored_counters(settings) == oracle.count(log)  # It is paused, and has read no further.
    compared = verify(settings, app=app)["aggregates"]
    assert (compared["pages"]["ok"], compared["types"]["ok"]) == (True, False)
    with Store(settings) as store, store.snapshot() as connection:
        assert Definition.stored(current_generation(connection, settings.group("pages"))).minutes_from < today - 6 * DAY
    with pytest.raises(ClickstreamError, match="no earlier numbers"):
        revert(settings, GO_ON, group="types", app=app)


KILLED = """
import os, sys, threading
from clickstream.admin.replay import recount
from clickstream.common.settings import load_settings
from clickstream.consumers.store.splicing import Splicer
Splicer.add_days = lambda *_: os.kill(os.getpid(), 9)
recount(load_settings(), list(map(int, sys.argv[1:])), threading.Event())
"""


@on_both_databases
def test_under_traffic_after_a_kill_and_beside_an_unfinished_replay(settings, spawn, database):
    history = busy_days(3) + person(FIRST + DAY + 12 * HOUR) + person(FIRST + 3 * DAY)
    send(settings, history)
    drain_archive(settings)
    for _ in range(2):
        spawn(settings, "work", "metrics")
    wait_for(lambda: has_counted(settings, len(history)))
    replay(settings, GO_ON)
    with mock.patch.object(Filler, "fill_and_switch"):
        replay(settings, GO_ON)
    log, hours = take_out(settings, history)

    with Traffic(settings, FIRST + 3 * DAY) as traffic:
        wait_for(lambda: committed(settings) > len(history))  # The archive has no worker, and falls behind.
        assert spawn(settings, *hours, program=[warm.PYTHON, "-c", KILLED]).wait(120) == -9
        assert rows_holding(settings, MARKER)
        with mock.patch.object(Filler, "fill_and_switch"):
            replay(settings, GO_ON)  # It does not take the half-made copy for its own.
        assert recount(settings, hours, GO_ON)["groups"]["metrics"]["dropped_replay"]
        assert not rows_holding(settings, MARKER)
        with Store(settings) as store:
            scrub(store, GO_ON)
        assert database != "sqlite" or MARKER not in file_bytes(settings)
        switched = committed(settings)
        wait_for(lambda: committed(settings) > switched)
    wait_for(lambda: has_counted(settings, len(history) + len(traffic.log)))
    assert stored_counters(settings) == oracle.count(log + traffic.log)
    assert not list((settings.data_dir / "queries").glob("recount-*"))
    catch_up_archive(settings, GO_ON)
    assert verify(settings)["ok"]


def test_a_replay_from_a_day_keeps_the_offsets_at_which_earlier_days_froze(settings):
    first = now_ms() // DAY * DAY - 4 * DAY
    log = busy_days(3, first) + person(first + 12 * HOUR)
    late = [event | {"event_id": "late"} for event in log[10:11]]
    send(settings, log)
    prune(settings, from_ms(first + DAY), GO_ON)
    send(settings, late)
    replay(settings, GO_ON, start=from_ms(first + 2 * DAY))
    catch_up_archive(settings, GO_ON)
    log, hours = take_out(settings, log)
    recount(settings, hours, GO_ON)
    assert stored_counters(settings) == expected([log, late, []], [first + DAY, first + 2 * DAY], settings)


def test_a_removed_sign_in_frees_a_run_that_is_days_away(offline):
    """The run of the sign-in lasts for two days. By its end it had taken an anonymous one, which lasts two more."""
    sign_in = person(FIRST + 12 * HOUR)[0] | {"user_id": "ann", "anonymous_id": "kiosk"}

    def run(user, start):
        times = range(start, start + 2 * DAY, 30 * MINUTE)
        plain = unmarked(sign_in) | {"user_id": user, "anonymous_id": None}
        return [plain | {"event_id": f"e{time}", "timestamp": time} for time in times]

    log = [sign_in, *run("ann", FIRST + 12 * HOUR + MINUTE), *run("kiosk", FIRST + 2 * DAY + 11 * HOUR)]
    counted(offline, log)
    log, hours = take_out(offline, log)
    assert len(recounted(offline, hours)["days"]) == 5
    assert not rows_holding(offline, MARKER)
    counted(offline, later := run("kiosk", FIRST + 4 * DAY + 11 * HOUR)[:2])
    assert stored_counters(offline) == oracle.count(log + later)
