"""The archive's workers, `verify` and `replay`, on Kafka."""

import signal
import threading
import time
from datetime import UTC, datetime
from random import Random

import psutil
import pytest

from clickstream.admin import replay
from clickstream.admin.groups import describe_group, set_paused
from clickstream.admin.offsets import Target, execute_reset, plan_reset
from clickstream.admin.topics.changes import apply_topics
from clickstream.analytics import stats, verify
from clickstream.common import ClickstreamError
from clickstream.common.kafka.cluster import Cluster
from clickstream.consumers.archive.contents import contents_of
from clickstream.consumers.archive.table import Archive
from support import ROOT, on_both_storages, oracle, wait_for, warm
from support.archive import archived
from support.pipeline import committed, drain, drain_archive, expire, send_dated, send_raw, stored_counters
from support.traffic import Traffic

DAY = 24 * oracle.HOUR
FIRST = (int(time.time()) * 1000 // DAY - 6) * DAY
FREEZING = [warm.PYTHON, str(ROOT / "tests/support/freezing_worker.py")]
NEVER = threading.Event()


def day(number):
    return datetime.fromtimestamp((FIRST + number * DAY) / 1000, UTC)


def names(*numbers):
    return [f"{day(number):%Y-%m-%d}" for number in numbers]


def send_days(settings, first, last, seed=1):
    """Few users and short pauses, so that sessions run across midnight."""
    random, times = Random(seed + first), range(FIRST + first * DAY, FIRST + last * DAY, 5 * oracle.MINUTE)
    log = [oracle.random_event(random, time, users=5) for time in times]
    log = sorted(log + random.sample(log, 30), key=lambda event: event["timestamp"])
    send_dated(settings, log)
    return log


def drain_both(settings, **options):
    drain(settings, **options)
    drain_archive(settings, **options)


def in_archive(settings):
    return sum(at.offset for at in contents_of(Archive(settings).open()).positions.values())


def recreate_topic(settings):
    cluster, name = Cluster(settings), settings.topic.name
    cluster.admin.delete_topics([name])[name].result()
    wait_for(lambda: name not in cluster.metadata().topics)
    apply_topics(settings)
    return settings.replace(topic={"epoch": settings.topic.epoch + 1})


def test_verify_passes_in_flight_while_workers_of_both_groups_are_frozen_and_killed(settings, spawn):
    settings = settings.replace(archive={"commit_every": "300ms", "upkeep_every": "4s"})

    def wait_for_progress():
        counted, kept = committed(settings), in_archive(settings)
        wait_for(lambda: committed(settings) > counted and in_archive(settings) > kept)

    with Traffic(settings) as traffic:
        places = {"metrics": "before", "archive": "compared"}
        frozen = [spawn(settings, place, "work", group, program=FREEZING) for group, place in places.items()]
        wait_for(lambda: all(psutil.Process(one.pid).status() == psutil.STATUS_STOPPED for one in frozen))
        others = [spawn(settings, "work", group) for group in places]
        wait_for(lambda: all("Reading partitions 0, 1, 2, 3" in other.log() for other in others))
        wait_for_progress()
        for worker in frozen:
            worker.send_signal(signal.SIGCONT)
        wait_for(lambda: all(worker.log().count("Reading partitions") > 1 for worker in frozen))
        assert "moved by another worker" in frozen[1].log()
        assert verify(settings)["differences"] == []
        for worker in others:
            assert worker.poll() is None
            worker.kill()
        wait_for_progress()
    wait_for(lambda: committed(settings) == in_archive(settings) == len(traffic.log))
    report = verify(settings)
    assert (report["differences"], report["records"]) == ([], len(traffic.log))
    assert sorted(row["event_id"] for row in archived(settings)) == sorted(event["event_id"] for event in traffic.log)


@on_both_storages
def test_a_replay_reads_the_archive_and_then_kafka(settings):
    settings = settings.replace(worker={"batch_size": 400})
    log = send_days(settings, 0, 3)
    send_raw(settings, [b"unreadable"])
    drain_both(settings)
    log += send_days(settings, 3, 4)  # The metrics never see these in Kafka.
    drain_archive(settings)
    expire(settings)
    log += send_days(settings, 4, 5)
    changed = settings.replace(timezone="Asia/Kolkata", count_bots=True)
    replay.replay(changed, NEVER)
    assert stored_counters(settings) == oracle.count(log, "Asia/Kolkata", count_bots=True)
    drain_archive(settings)
    report = verify(settings)
    assert (report["differences"], report["notes"], report["days"]) == ([], [], names(*range(6)))
    replay.revert(settings, NEVER)
    assert stored_counters(settings) == oracle.count(log)


def test_frozen_days_are_left_out_and_the_open_ones_still_agree(settings):
    log = send_days(settings, 0, 4)
    drain_both(settings)
    expire(settings)
    changed = settings.replace(count_bots=True)
    replay.replay(changed, NEVER, start=day(2))
    older, newer = oracle.count(log), oracle.count(log, count_bots=True)
    assert stored_counters(settings) == {k: v for k, v in older.items() if k[2] < FIRST + 2 * DAY} | {
        k: v for k, v in newer.items() if k[2] >= FIRST + 2 * DAY
    }
    late = send_days(settings, 1, 2, seed=5)
    drain_both(changed)
    assert stats(changed)["not_counted"] == len(late)
    assert [verify(settings)[name] for name in ("differences", "days")] == [[], names(2, 3)]
    replay.prune(changed, day(3), NEVER)
    send_days(settings, 2, 3, seed=9)
    drain_both(changed)
    assert [verify(settings)[name] for name in ("differences", "days")] == [[], names(3)]


def test_days_that_the_archive_lacks_are_neither_verified_nor_replayed(settings):
    log = send_days(settings, 0, 1)
    drain(settings)
    expire(settings)
    log += send_days(settings, 1, 5)
    drain_both(settings)
    report = verify(settings)
    assert (report["differences"], report["days"]) == ([], names(2, 3, 4))
    assert names(2)[0] in report["notes"][0]
    expire(settings)
    with pytest.raises(ClickstreamError, match=f"--from {names(2)[0]}"):
        replay.replay(settings, NEVER)
    replay.replay(settings, NEVER, start=day(2))
    assert stored_counters(settings) == oracle.count(log)

    drain_archive(
        settings.replace(
            archive={"expire_after": f"{int(time.time() - day(2).timestamp()) - 60}s", "upkeep_every": "1ms"}
        )
    )
    assert min(row["day"] for row in archived(settings)) == day(2).date()
    assert [verify(settings)[name] for name in ("differences", "days")] == [[], names(3, 4)]
    with pytest.raises(ClickstreamError, match=f"--from {names(3)[0]}"):
        replay.replay(settings, NEVER, start=day(2))


def test_a_replay_crosses_a_recreated_topic_unless_its_end_was_not_archived(settings):
    log = send_days(settings, 0, 1)
    drain_both(settings)
    settings = recreate_topic(settings)
    log += send_days(settings, 1, 2)
    drain_both(settings)
    replay.replay(settings.replace(count_bots=True), NEVER)
    assert stored_counters(settings) == oracle.count(log, count_bots=True)
    assert [verify(settings)[name] for name in ("differences", "days")] == [[], names(0, 1)]

    send_days(settings, 2, 3)
    drain(settings)
    settings = recreate_topic(settings)
    send_days(settings, 3, 5)
    drain_both(settings)
    assert [verify(settings)[name] for name in ("differences", "days")] == [[], names(4)]
    with pytest.raises(ClickstreamError, match=f"--from {names(4)[0]}"):
        replay.replay(settings, NEVER)


def test_a_revert_does_not_pass_a_gap_in_the_archive_in_silence(settings):
    send_days(settings, 0, 1)
    drain_both(settings)
    replay.replay(settings, NEVER)
    lost = send_days(settings, 1, 2)
    drain(settings)
    expire(settings)
    drain_archive(settings, skip_lost=True)
    with pytest.raises(ClickstreamError, match="--skip-lost"):
        replay.revert(settings, NEVER)
    replay.revert(settings, NEVER, skip_lost=True)
    assert f"{len(lost)} record(s) were skipped" in " ".join(stats(settings)["notes"])


def test_the_archive_is_a_group_that_can_be_paused_and_moved_forward_only(settings):
    log = send_days(settings, 0, 1)
    drain_both(settings)
    skipped = send_days(settings, 1, 2)
    set_paused(settings, "archive", True)
    group = describe_group(settings, "archive")
    assert (group["offsets_in"], group["paused"], group["lag"]) == ("this store", True, len(skipped))
    with pytest.raises(ClickstreamError, match="is paused"):
        drain_archive(settings)
    set_paused(settings, "archive", False)
    with pytest.raises(ClickstreamError, match="only move forward"):
        plan_reset(settings, "archive", Target(to_earliest=True))
    execute_reset(settings, plan_reset(settings, "archive", Target(to_latest=True)), NEVER)
    rest = send_days(settings, 2, 3)
    drain_both(settings)
    assert len(archived(settings)) == len(log + rest)
    replay.replay(settings, NEVER)  # Kafka still has what the archive skipped.
    assert stored_counters(settings) == oracle.count(log + skipped + rest)


def test_verify_reports_records_that_the_metrics_skipped_and_a_replay_counts_them(settings):
    log = send_days(settings, 0, 1)
    drain_both(settings)
    skipped = send_days(settings, 1, 2)
    drain_archive(settings)
    expire(settings)
    drain(settings, skip_lost=True)
    report = verify(settings)
    assert (report["ok"], sum(gap["end"] - gap["start"] for gap in report["gaps"])) == (False, len(skipped))
    replay.replay(settings, NEVER)
    assert stored_counters(settings) == oracle.count(log + skipped)
    assert [verify(settings)[name] for name in ("ok", "gaps", "notes")] == [True, [], []]
