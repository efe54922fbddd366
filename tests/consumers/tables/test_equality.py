"""Whatever happens between builds, the tables give what the raw archive gives. TABLES_SEEDS=50 tries more."""

import os
import threading
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from random import Random

import pytest

from clickstream.analytics import journey
from clickstream.common.times import DAY, HOUR, now_ms
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.archive.upkeep import upkeep
from clickstream.consumers.tables import building, clean, ledger, parts, publishing
from support.archive import write_archive
from support.people import START, traffic, understood
from support.tables import build, published, queried, without_tables

pytestmark = pytest.mark.slow

NEVER = threading.Event()


class Killed(BaseException):
    pass


def kill_a_build(settings, monkeypatch, random):
    """At a write, a save or a commit. As after kill -9, it tidies nothing up."""
    left = random.randrange(1, 25)

    def dying(function):
        def call(*arguments, **options):
            nonlocal left
            if threading.current_thread() is threading.main_thread() and not (left := left - 1):
                raise Killed
            return function(*arguments, **options)

        return call

    with monkeypatch.context() as patch, suppress(Killed):
        patch.setattr(parts.Writer, "abandon", lambda writer: None)
        for owner, name in ((Archive, "write"), (ledger, "sync_table"), (publishing, "sync_table")):
            patch.setattr(owner, name, dying(getattr(owner, name)))
        build(settings)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TABLES_SEEDS", 2))))
def test_the_tables_equal_the_raw_archive(offline, monkeypatch, seed):
    random, settings = Random(seed), offline.replace(archive={"upkeep_every": "1ms", "tables_every": "1ms"})
    monkeypatch.setattr(building, "STEP_ROWS", random.choice((50, 10_000)))
    monkeypatch.setattr(building, "SMALL", random.choice((1, 10_000)))
    monkeypatch.setattr(parts, "MOST_ROWS", random.choice((60, 10_000)))
    monkeypatch.setattr(clean, "_HELD", random.choice((0, 10_000)))
    log, first_day = traffic(random, 80, range(5), devices=random.choice((4, 25)), users=random.choice((3, 12))), -1
    if seed % 2:  # Mostly in order, where otherwise every event is late at random.
        log.sort(key=lambda event: event["timestamp"] + random.choice((0, 0, 0, 0, HOUR, 2 * DAY)))
    written = []
    while log:
        size = random.choice((2, 20, 70, 150))
        for part in (log[: size // 2], log[size // 2 : size]):
            write_archive(settings, part)
        written, log = written + log[:size], log[size:]
        if random.random() < 0.3:
            first_day += first_day < 2 and random.random() < 0.5
            cutoff = START + first_day * DAY
            upkeep(settings.replace(archive={"expire_after": timedelta(milliseconds=now_ms() - cutoff - HOUR)}), NEVER)
            written = [event for event in written if event["timestamp"] >= cutoff]
        action = random.choice(("none", "build", "worker", "worker", "kill"))
        if action == "kill":
            kill_a_build(settings, monkeypatch, random)
        start = START + random.randrange(6 * 24) * HOUR
        asked = random.choice(({}, {}, {"start": start, "end": start + 20 * HOUR, "site": "default"}))
        user = random.choice(written)["user_id"]
        found = queried(settings, **asked), journey(settings, user)
        with without_tables():
            assert found == (queried(settings, **asked), journey(settings, user))
        if action == "build":
            build(settings)
        elif action == "worker":
            building.build_if_due(settings, NEVER)

    build(settings)
    with without_tables():
        raw = queried(settings)
    events = published(settings, "events")
    assert events == raw["events"] and published(settings, "sessions") == raw["sessions"]

    expected = understood(written)
    names = ("site", "user_id", "event_id", "channel", "entry_page", "country")
    assert sorted((*map(row.get, names), row["person_id"]) for row in events) == sorted(
        (*map(event.get, names), event["person"][1]) for event in expected
    )
    assert len(raw["sessions"]) == len({id(event["session"]) for event in expected})
    ids = defaultdict(set)
    for event in expected:
        ids[event["person"]].add(event["user_id"])
    assert {(row["site"], row["person_id"]): set(row["ids"]) for row in published(settings, "people")} == ids
