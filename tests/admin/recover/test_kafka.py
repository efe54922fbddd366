"""The topic is made again, or loses its tail."""

import shutil
import threading
import uuid
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from confluent_kafka import Producer

from clickstream.admin.local import LocalKafka
from clickstream.admin.recover import lost_tail
from clickstream.admin.recover.lost_tail import cut_at
from clickstream.admin.replay import replay
from clickstream.admin.topics.changes import apply_topics, delete_topic
from clickstream.analytics import stats, verify
from clickstream.common import ClickstreamError
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.kafka.properties import client_properties
from clickstream.common.times import DAY, now_ms
from clickstream.consumers.archive.contents import EXPIRED_BEFORE, set_properties
from clickstream.consumers.archive.projection import archive_projection
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.archive.tails import set_tails_apart
from clickstream.consumers.runtime.marks import mark_of, marks_before, time_of
from clickstream.consumers.runtime.positions import Move
from clickstream.consumers.store import Store
from clickstream.consumers.store.generations import read_generation
from clickstream.consumers.store.groups import read_groups
from clickstream.consumers.store.tables import offsets
from support import on_postgresql, wait_for
from support.pipeline import cli, cli_json, drain, drain_archive, events_counted
from support.recovering import clicks, drain_all, mend, shop


def archived(settings):
    return pl.read_parquet(Archive(settings).open().file_uris())["event_id"].to_list()


@pytest.fixture(scope="module")
def own_kafka(tmp_path_factory):
    cluster = LocalKafka(tmp_path_factory.mktemp("kafka"), throwaway=True)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


def on_its_own(settings, kafka, folder):
    name = f"t{uuid.uuid4().hex}"
    settings = settings.replace(data_dir=folder, kafka={"bootstrap_servers": kafka.bootstrap_servers})
    settings = settings.replace(
        topic={"name": name, "partitions": 2, "replication_factor": 1, "min_insync_replicas": 1},
        worker={"commit_every": "100ms"},
    )
    apply_topics(settings)
    return settings


def log_sizes(kafka):
    return {log: log.stat().st_size for log in (kafka.brokers[0].folder / "data").glob("t*/*.log")}


def cut_power(kafka, synced):
    kafka.stop()
    for log, size in synced.items():
        with log.open("r+b") as file:
            file.truncate(size)
    kafka.start()


@pytest.mark.slow
def test_every_record_counts_once_after_kafka_has_lost_its_tail(own_kafka, offline, tmp_path, spawn):
    """One power cut, under four pipelines that had read different amounts."""
    level, behind, ahead, running = all_four = [on_its_own(offline, own_kafka, tmp_path / name) for name in "abcd"]
    app = shop(handled := [])
    for settings in all_four:
        clicks(settings, range(100))
    drain(behind)
    drain_archive(ahead)
    synced = log_sizes(own_kafka)
    for settings in all_four:
        clicks(settings, range(100, 150))
    drain_all(level, app)
    drain_archive(behind)
    drain(ahead)
    worker = spawn(running, "work", "metrics")
    wait_for(lambda: events_counted(running) == 150)

    cut_power(own_kafka, synced)
    for settings in all_four:
        clicks(settings, range(150, 230))

    assert worker.wait(60) == 1
    assert "clickstream recover" in worker.log()
    for work in (drain, drain_archive, lambda settings: drain_all(settings, app)):
        with pytest.raises(ClickstreamError, match=r"(?s)lost records.*clickstream recover"):
            work(level)
    (check,) = [c for c in cli_json(level, "doctor", status=1)["checks"] if c["check"] == "damage"]
    assert "25 from offset 50 of partition 0, 25 from offset 50 of partition 1" in check["detail"]
    assert "add --execute" in cli(level, "recover", status=1).stdout
    assert events_counted(level) == 150

    mend(level)
    drain_all(level, app)
    assert events_counted(level) == 230
    assert sorted(archived(level)) == sorted(handled) == sorted(f"e{n}" for n in range(230))
    assert stats(level)["totals"]["duplicates"] == 0
    assert verify(level)["ok"]
    assert verify(level, app=app)["ok"]
    replay(level, threading.Event())
    assert events_counted(level) == 230

    drain(behind)  # It never saw the tail, so nothing stops it.
    assert events_counted(behind) == 180
    assert "Then replay" in mend(behind)[0]["plan"]
    drain_all(behind)
    assert events_counted(behind) == 230
    assert verify(behind)["ok"]

    assert "archive will never have 50 record(s)" in mend(ahead)[0]["lost"]
    drain_all(ahead)
    assert (events_counted(ahead), len(archived(ahead))) == (230, 180)
    with pytest.raises(ClickstreamError, match="no longer holds every event"):
        replay(ahead, threading.Event())

    mend(running)
    drain(running)
    assert events_counted(running) == 230


def fake_tail(settings, group="metrics"):
    """Leave the group as if its last records had been others, sent before those that Kafka has there now."""
    with Store(settings) as store, store.transaction() as connection:
        its = offsets.c.generation == read_groups(connection)[settings.group(group)].generation
        connection.execute(offsets.update().where(its).values(mark=offsets.c.mark - 1))


def test_a_replay_does_not_hide_a_lost_tail(settings):
    clicks(settings, range(10))
    drain(settings)
    fake_tail(settings)
    with pytest.raises(ClickstreamError, match="clickstream recover"):
        replay(settings, threading.Event())


def test_a_cut_is_found_by_time_where_a_restored_cluster_used_its_leader_epochs_again(settings, monkeypatch):
    clicks(settings, range(10))
    (mark,) = marks_before(settings, {0: 5}, {0: range(5)}).values()
    wait_for(lambda: now_ms() > time_of(mark))
    clicks(settings, range(10, 20))
    monkeypatch.setattr(Cluster, "leader_epochs", lambda *_: {0: 9})  # It has restarted since.
    assert cut_at(Cluster(settings), 0, range(10), mark) == 5


@pytest.mark.parametrize(("later", "cut"), [(20, 2), (60_000, 1)], ids=["another producer", "restored cluster"])
def test_a_record_sent_just_after_the_last_one_read_does_not_move_the_cut(settings, monkeypatch, later, cut):
    producer, start = Producer(client_properties(settings)), now_ms() - 100_000
    for sent in (start, start + later, start + 90_000):
        producer.produce(settings.topic.name, b'{"userId": "ann"}', b"ann", 0, timestamp=sent)
    assert producer.flush(30) == 0
    (first,) = marks_before(settings, {0: 1}, {0: range(1)}).values()
    # The third record is under a newer leader.
    monkeypatch.setattr(lost_tail, "mark_of", lambda record: mark_of(record) + (record.offset() == 2) * 2**50)
    assert cut_at(Cluster(settings), 0, range(3), first + 10) == cut


def test_a_replay_from_a_day_keeps_a_lost_tail_when_the_archive_has_expired_days(settings):
    today = datetime.now(UTC)
    early = Producer(client_properties(settings))
    early.produce(settings.topic.name, b'{"userId": "ann"}', b"ann", 0, timestamp=now_ms() - 3 * DAY)
    assert early.flush(30) == 0
    clicks(settings, range(10))
    drain_archive(settings)
    at = archive_projection(settings).positions()[0]
    set_tails_apart(settings, [Move(0, at, at._replace(offset=4))], -1, {0: 2}, now_ms())
    set_properties(Archive(settings).open_to_write(), {EXPIRED_BEFORE: str(now_ms() - 30 * DAY)})
    replay(settings, threading.Event(), start=today)
    assert stats(settings)["totals"]["duplicates"] == 2  # Kafka has not really lost them.


def lose_topic(settings):
    delete_topic(settings, settings.topic.name, lambda _: True)


@on_postgresql
def test_a_lost_topic_is_made_again_and_counted_on_top(settings):
    app = shop(handled := [])
    clicks(settings, range(10))
    drain_all(settings, app)
    clicks(settings, range(10, 14))
    drain_archive(settings)
    lose_topic(settings)
    assert "will never have 4 record(s)" in cli(settings, "recover", status=1).stdout
    assert settings.topic.name not in Cluster(settings).metadata().topics

    mend(settings, app)
    clicks(settings, range(14, 20))
    drain_all(settings, app)
    assert events_counted(settings) == len(archived(settings)) == 20
    assert len(handled) == 16
    assert verify(settings, app=app)["ok"]


def test_a_topic_that_comes_back_with_fewer_partitions_leaves_nothing_unread(settings):
    clicks(settings, range(10))
    drain_all(settings)
    lose_topic(settings)
    settings = settings.replace(topic={"partitions": 1})
    assert [damage["part"] for damage in mend(settings)] == ["kafka", "kafka"]
    assert events_counted(settings) == 10
    assert verify(settings)["ok"]


def test_frozen_days_stay_frozen_when_the_numbers_catch_up_with_the_archive(settings):
    clicks(settings, range(10))
    drain_all(settings)
    frozen = replay(settings, threading.Event(), start=datetime.now(UTC) - timedelta(days=1))["frozen_before"]
    clicks(settings, range(10, 14))
    drain_archive(settings)
    lose_topic(settings)
    assert f"from {frozen[:10]}" in mend(settings)[-1]["plan"]
    assert events_counted(settings) == 14
    with Store(settings) as store, store.snapshot() as connection:
        assert read_generation(connection, read_groups(connection)[settings.group("metrics")].generation).freeze


@pytest.mark.parametrize("has_started", [False, True])
def test_the_numbers_come_back_when_only_the_archive_is_left(settings, has_started):
    clicks(settings, range(10))
    drain_all(settings)
    for file in settings.data_dir.glob("store.db*"):
        file.unlink()
    lose_topic(settings)
    apply_topics(settings)
    clicks(settings, range(10, 16))
    if has_started:
        drain(settings)
    with pytest.raises(ClickstreamError, match="clickstream recover"):
        drain_archive(settings)

    assert "All is mended" in cli(settings, "recover", "--execute").stdout
    drain_all(settings)
    assert events_counted(settings) == 16
    assert verify(settings)["ok"]


def test_aggregates_come_back_from_the_archive_too(settings):
    clicks(settings, range(10))
    drain_archive(settings)
    lose_topic(settings)
    mend(settings, app := shop([]))
    drain_all(settings, app)
    assert verify(settings, app=app)["ok"]


def test_a_store_that_began_at_the_archives_epoch_is_moved_past_it(settings, tmp_path):
    clicks(settings, range(10))
    drain_archive(settings)
    lose_topic(settings)
    apply_topics(settings)
    clicks(settings, range(10, 16))
    drain(settings.replace(archive={"url": str(tmp_path / "elsewhere")}))
    mend(settings)
    drain_all(settings)
    assert events_counted(settings) == 16
    assert verify(settings)["ok"]


def test_a_store_gives_way_to_a_new_archive(settings, tmp_path):
    clicks(settings, range(10))
    drain(settings)
    lose_topic(settings)
    apply_topics(settings)
    clicks(settings, range(10, 16))
    shutil.move(settings.data_dir, tmp_path / "aside")
    drain_archive(settings)
    for file in (tmp_path / "aside").glob("store.db*"):
        shutil.copy(file, settings.data_dir)
    mend(settings)
    drain(settings)
    assert events_counted(settings) == 16
