import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise
from random import Random

import pytest
import sqlalchemy as sa

from clickstream.admin import work_app
from clickstream.admin.groups import set_paused
from clickstream.admin.offsets import Target, execute_reset, plan_reset
from clickstream.admin.replay import prune, replay, revert
from clickstream.admin.topics.changes import apply_topics, delete_topic
from clickstream.analytics import stats
from clickstream.common import ClickstreamError
from clickstream.consumers import App
from clickstream.consumers.runtime.members import end_offsets
from clickstream.consumers.store import Store, tables
from support import on_both_databases, on_postgresql, oracle, wait_for
from support.oracle import HOUR, MINUTE
from support.pipeline import (
    cli,
    cli_json,
    committed,
    drain,
    drain_archive,
    expire,
    has_counted,
    send,
    send_dated,
    stored_counters,
)
from support.traffic import Traffic

DAY = 24 * HOUR
FIRST = (int(time.time()) * 1000 // DAY - 5) * DAY
"""A midnight that is still within retention."""


def moment(instant):
    return datetime.fromtimestamp(instant / 1000, UTC)


def days(first, last, seed=1):
    """Few users and short pauses, so that sessions run across midnight."""
    random = Random(seed + first)
    times = range(FIRST + first * DAY, FIRST + last * DAY, 3 * MINUTE)
    log = [oracle.random_event(random, time, users=6) | {"version": random.choice("112")} for time in times]
    return sorted(log + random.sample(log, 40), key=lambda event: event["timestamp"])


def spliced(older, newer, day):
    return {key: sums for key, sums in older.items() if key[2] < day} | {
        key: sums for key, sums in newer.items() if key[2] >= day
    }


def scalar(settings, query):
    with Store(settings) as store, store.snapshot() as connection:
        return connection.scalar(query)


def watched(settings, action):
    """The totals that `stats` gives before, all through and after the action."""
    seen = [stats(settings, check_lag=False)["totals"]]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(action)
        while not running.done():
            seen.append(stats(settings, check_lag=False)["totals"])
            time.sleep(0.05)
        running.result()
    return [*seen, stats(settings, check_lag=False)["totals"]]


@on_both_databases
def test_a_full_replay_under_traffic_ends_exact_and_no_number_steps_back(settings, spawn):
    history = days(0, 3)
    send(settings, history)
    settings = settings.replace(worker={"batch_size": 400})
    workers = [spawn(settings, "work", "metrics") for _ in range(2)]
    wait_for(lambda: has_counted(settings, len(history)))
    with Traffic(settings, FIRST + 3 * DAY) as traffic:
        seen = watched(settings, lambda: cli(settings.replace(session_gap="5m"), "replay"))
        switched = committed(settings)
        wait_for(lambda: committed(settings) > switched)
    events = [totals["events"] for totals in seen]
    assert events == sorted(events)
    assert events[0] < events[-1]
    log = history + traffic.log
    wait_for(lambda: has_counted(settings, len(log)))
    assert stored_counters(settings) == oracle.count(log, session_gap=timedelta(minutes=5))
    wait_for(lambda: all("session_gap = 5m" in worker.log() for worker in workers))

    cli(settings, "replay", "--revert")
    assert stored_counters(settings) == oracle.count(log)


@on_postgresql
def test_a_replay_from_a_day_under_traffic_takes_back_a_bad_deploy(settings, spawn):
    history, day = days(0, 3), FIRST + 2 * DAY
    send_dated(settings, history)
    spawn(settings, "work", "metrics")
    wait_for(lambda: has_counted(settings, len(history)))
    mended = settings.replace(exclude=[{"version": "2", "from": moment(day)}], worker={"batch_size": 200})
    good = [event for event in history if event["version"] != "2" or event["timestamp"] < day]
    corrected = [event | {"version": "3"} for event in history[-30:] if event["version"] == "2"]
    send(settings, corrected)
    with Traffic(settings, FIRST + 4 * DAY) as traffic:
        seen = watched(settings, lambda: cli(mended, "replay", "--from", f"{moment(day):%Y-%m-%d}T15:00"))
    wait_for(lambda: has_counted(settings, len(history + corrected + traffic.log)))
    expected = spliced(oracle.count(history), oracle.count(good + corrected + traffic.log), day)
    assert stored_counters(settings) == expected

    def events_in(log):
        return sum(sums.get("events", 0) for key, sums in oracle.count(log).items() if key[1:4:2] == ("day", ""))

    # They step back once, by what was excluded, and at no time show less than the history.
    events = [totals["events"] for totals in seen]
    assert min(events) >= events_in(good)
    assert sum(after < before for before, after in pairwise(events)) <= 1


def test_later_events_for_frozen_days_are_reported_and_a_full_replay_counts_them(settings):
    history, day = days(0, 2), FIRST + DAY
    send(settings, history)  # No worker has counted these yet.
    replay(settings, threading.Event(), start=moment(day))
    assert stored_counters(settings) == oracle.count(history)
    late = [oracle.random_event(Random(number), day - number * MINUTE, users=6) for number in range(1, 6)]
    send(settings, late)
    drain(settings)
    report = stats(settings, every="minute")
    assert (report["not_counted"], report["frozen_before"]) == (5, moment(day).isoformat())
    assert any("5 later event(s) were not counted" in note for note in report["notes"])
    counted = {
        key: {m: n for m, n in sums.items() if m != "frozen_events"} for key, sums in stored_counters(settings).items()
    }
    assert {key: sums for key, sums in counted.items() if sums} == oracle.count(history)
    replay(settings, threading.Event())
    assert stored_counters(settings) == oracle.count(history + late)
    assert scalar(settings, sa.select(sa.func.count(tables.counters.c.generation.distinct()))) == 2


def test_where_kafka_lacks_records_it_names_the_earliest_day_that_works(settings):
    send_dated(settings, days(0, 1))
    lost = end_offsets(settings)
    send_dated(settings, days(1, 4))
    drain(settings)
    expire(settings, lost)
    changed, before = settings.replace(count_bots=True), stored_counters(settings)
    earliest = re.search(r"--from (\S+)\.", cli(changed, "replay", status=1).stderr)[1]
    assert earliest == f"{moment(FIRST + 2 * DAY):%Y-%m-%d}"
    with pytest.raises(ClickstreamError, match=earliest):
        replay(changed, threading.Event(), start=moment(FIRST + DAY))
    assert stored_counters(settings) == before
    assert plan_reset(settings, "metrics", Target(to_earliest=True)).replay_from == moment(FIRST + 2 * DAY)
    cli(changed, "replay", "--from", earliest)
    with_bots = oracle.count(days(0, 1) + days(1, 4), count_bots=True)
    assert stored_counters(settings) == spliced(before, with_bots, FIRST + 2 * DAY)
    replay(changed, threading.Event(), skip_lost=True)
    assert stored_counters(settings) == oracle.count(days(1, 4), count_bots=True)


def test_an_interrupted_replay_serves_the_old_numbers_and_resumes_or_is_dropped(settings):
    log = days(0, 2)
    send(settings, log)
    drain(settings)
    changed = settings.replace(timezone="Asia/Kolkata", worker={"batch_size": 100})

    def interrupt():
        stop = threading.Event()
        with pytest.raises(ClickstreamError, match="Interrupted"):
            replay(changed, stop, progress=lambda phase, done, total: done >= 300 and stop.set())
        assert stored_counters(settings) == oracle.count(log)

    interrupt()
    with pytest.raises(ClickstreamError, match="unfinished"):
        prune(settings, moment(FIRST), threading.Event())
    revert(settings, threading.Event())
    assert scalar(settings, sa.select(sa.func.count(tables.state.c.generation.distinct()))) == 1
    interrupt()
    totals = []
    replay(changed, threading.Event(), progress=lambda phase, done, total: totals.append(total))
    assert max(totals) <= len(log) - 300
    assert stored_counters(settings) == oracle.count(log, timezone="Asia/Kolkata")


def test_what_would_corrupt_the_numbers_is_refused(settings, new_store):
    drain(settings)
    stop = threading.Event()
    for cause, action in {
        "in the future": lambda: replay(settings, stop, start=moment(FIRST + 9 * DAY)),
        "without --from": lambda: replay(settings.replace(timezone="Asia/Tokyo"), stop, start=moment(FIRST)),
        "no earlier numbers": lambda: revert(settings, stop),
        "another store": lambda: replay(settings.replace(store={"url": new_store()}), stop),
    }.items():
        with pytest.raises(ClickstreamError, match=cause):
            action()


@on_postgresql
def test_prune_drops_old_state_and_the_open_days_stay_exact(settings, spawn):
    log, day = days(0, 3), FIRST + 2 * DAY
    older = [event for event in log if event["timestamp"] < day]
    send(settings, older)
    spawn(settings, "work", "metrics")
    wait_for(lambda: has_counted(settings, len(older)))
    report = cli_json(settings, "prune", "--before", moment(day).isoformat())
    assert report["freed_bytes"] > 0 < report["state_bytes"]
    assert scalar(settings, sa.select(sa.func.min(tables.state.c.hour))) >= day // oracle.HOUR - 4
    assert stored_counters(settings) == oracle.count(older)
    send(settings, log[len(older) :])
    wait_for(lambda: has_counted(settings, len(log)))
    assert stored_counters(settings) == spliced(oracle.count(older), oracle.count(log), day)
    assert prune(settings, moment(FIRST), threading.Event())["frozen_before"] == moment(day).isoformat()


def test_prune_first_counts_the_backlog_of_a_recreated_topic(settings):
    send(settings, days(0, 2))
    drain(settings)
    delete_topic(settings, settings.topic.name, lambda changes: True)
    settings = settings.replace(topic={"epoch": 1})
    apply_topics(settings)
    send(settings, fewer := days(2, 3)[:20])  # They end before the offsets that the old topic was read to.
    prune(settings, moment(FIRST + 3 * DAY), threading.Event())
    assert stored_counters(settings) == oracle.count(days(0, 2) + fewer)


@pytest.mark.parametrize("start", [None, moment(FIRST + DAY)])
def test_a_replay_reads_the_archived_partitions_that_a_recreated_topic_lacks(settings, start):
    for log in (days(0, 2), days(3, 4)):
        send(settings, log)
        drain(settings)
        drain_archive(settings)
        if not settings.topic.epoch:
            delete_topic(settings, settings.topic.name, lambda changes: True)
            apply_topics(settings := settings.replace(topic={"epoch": 1, "partitions": 2}))
    replay(settings, threading.Event(), start=start)
    assert stored_counters(settings) == oracle.count(days(0, 2) + days(3, 4))


def test_prune_leaves_alone_a_pipeline_in_the_same_store_whose_prefix_starts_alike(settings):
    app, stop, other = App(), threading.Event(), settings.replace(group_prefix=settings.group("eu"))
    app.aggregate("#", name="seen")(lambda event: [("all", 1)])

    def send_and_sum(number):
        send(settings, [oracle.random_event(Random(0), FIRST) | {"event_id": str(number), "user_agent": None}])
        work_app(app, other, stop, drain=True)
        return stats(other, by="seen")["breakdown"]

    assert send_and_sum(1) == [{"value": "all", "events": 1, "sum": 1}]
    prune(settings, moment(FIRST + DAY), stop)
    assert send_and_sum(2) == [{"value": "all", "events": 2, "sum": 2}]
    with pytest.raises(ClickstreamError, match="not a dimension"):
        stats(settings, by="eu.seen")


def test_a_paused_groups_backlog_is_not_frozen_out(settings):
    drain(settings)
    set_paused(settings, "metrics", True)
    send_dated(settings, days(0, 2))
    stop = threading.Event()
    for action in (
        partial(replay, settings, stop, start=moment(FIRST + DAY)),
        partial(prune, settings, moment(FIRST + DAY), stop),
    ):
        with pytest.raises(ClickstreamError, match="Give an earlier day"):
            action()
    replay(settings, stop, start=moment(FIRST))
    assert stored_counters(settings) == oracle.count(days(0, 2))


def test_skipped_records_for_frozen_days_are_reported_and_undoing_the_skip_counts_them(settings):
    older, newer, stop = days(0, 1), days(1, 2), threading.Event()
    send(settings, newer)
    drain(settings)
    send(settings, older)
    execute_reset(settings, plan_reset(settings, "metrics", Target(to_latest=True)), stop)
    undoing = plan_reset(settings, "metrics", Target(to_offset=1))
    replay(settings, stop, start=moment(FIRST + DAY))
    assert stats(settings)["not_counted"] == len(older)
    execute_reset(settings, undoing, stop)
    assert stored_counters(settings) == oracle.count(newer + older)


def test_records_lost_unread_stop_a_replay_until_the_gap_is_accepted(settings):
    drain(settings)
    send(settings, days(0, 1))
    expire(settings)
    with pytest.raises(ClickstreamError, match="--skip-lost"):
        replay(settings, threading.Event())
    replay(settings, threading.Event(), skip_lost=True)
    assert f"{len(days(0, 1))} record(s) were skipped unread, and are in no number." in stats(settings)["notes"]


@pytest.mark.parametrize("had_worker", [True, False])
def test_a_revert_across_a_recreated_topic_needs_consent_to_its_loss(settings, had_worker):
    stop = threading.Event()
    if had_worker:
        drain(settings)
    replay(settings, stop)
    send(settings, days(0, 1))
    drain(settings)
    delete_topic(settings, settings.topic.name, lambda changes: True)
    settings = settings.replace(topic={"epoch": 1, "partitions": 2})
    apply_topics(settings)
    send(settings, days(1, 2))
    drain(settings)
    with pytest.raises(ClickstreamError, match="--skip-lost"):
        revert(settings, stop)
    revert(settings, stop, skip_lost=True)
    assert stored_counters(settings) == oracle.count(days(1, 2))


@pytest.mark.parametrize("rule", [{"from": 1767225600}, {"from": "2026-02-01", "to": "2026-01-01"}, {}])
def test_an_exclude_rule_that_cannot_be_meant_is_refused(offline, rule):
    with pytest.raises(ClickstreamError, match="exclude"):
        offline.replace(exclude=[rule])
    assert offline.replace(exclude=[{"from": "20260131"}]).exclude[0].start == datetime(2026, 1, 31)
