"""The salts' lives, by a clock that the tests set."""

import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime

import pytest

from clickstream.admin.local import LocalKafka
from clickstream.admin.topics.changes import apply_topics
from clickstream.admin.topics.plan import plan_topics
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.kafka.topics import set_property, topic_config
from clickstream.common.times import DAY, HOUR, now_ms, to_ms
from clickstream.producers.collector.salt_topic import salt_topic_name
from clickstream.producers.collector.salts import Salts
from support import wait_for
from support.pipeline import cli, read_topic

COOKIELESS = {"sources": [{"key": "k", "cookieless": True}]}


class Machine(Salts):
    def __init__(self, settings, name, now=None):
        self.settings, self.now = settings.replace(data_dir=settings.data_dir / name), now or now_ms()
        super().__init__(self.settings, lambda: self.now)

    def salt(self, instant=None):
        return self.of(self.day_of(instant or self.now))[1]


def holders(folder, salt):
    found = []
    for file in folder.rglob("*"):
        try:
            # Kafka's indexes are large and sparse, and hold no values.
            found += [file] if file.is_file() and "index" not in file.name and salt in file.read_bytes() else []
        except FileNotFoundError:
            continue
    return found


def test_racing_machines_make_the_topic_and_agree_also_on_tomorrow(settings):
    machines = [Machine(settings, f"m{number}") for number in range(4)]
    assert len({machine.salt() for machine in machines}) == 4
    with ThreadPoolExecutor(4) as pool:
        wait_for(lambda: list(pool.map(Machine.share, machines)) and len({each.salt() for each in machines}) == 1)
    today = machines[0].salt()
    assert plan_topics(settings.replace(collector=COOKIELESS)) == []

    # Each starts again tomorrow, and never asks Kafka.
    restarted = [Machine(settings, f"m{number}", now_ms() + DAY) for number in range(4)]
    (tomorrow,) = {machine.salt() for machine in restarted}
    assert tomorrow != today


def test_a_machine_that_began_without_kafka_shares_its_salt_and_yields_to_an_earlier_one(settings):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = settings.replace(kafka={"bootstrap_servers": f"127.0.0.1:{closed.getsockname()[1]}"})
        (first := Machine(down, "first")).share()
    own, late = first.salt(), Machine(down, "late").salt()
    assert Machine(down, "first").salt() == own != late
    for name in ("first", "late"):
        (machine := Machine(settings, name)).share()
        assert machine.salt() == own
    assert holders(settings.data_dir, late) == []


@pytest.mark.parametrize(
    ("zone", "day", "begins", "ends"),
    [
        ("Europe/Berlin", "2026-03-29", "2026-03-28T23:00Z", "2026-03-29T22:00Z"),
        ("Europe/Berlin", "2026-10-25", "2026-10-24T22:00Z", "2026-10-25T23:00Z"),
        ("America/Havana", "2026-03-07", "2026-03-07T05:00Z", "2026-03-08T05:00Z"),  # Midnight is skipped,
        ("America/Havana", "2026-10-31", "2026-10-31T04:00Z", "2026-11-01T04:00Z"),  # and comes twice.
        ("Asia/Kathmandu", "2026-06-01", "2026-05-31T18:15Z", "2026-06-01T18:15Z"),
    ],
)
def test_a_salt_serves_one_local_day_and_is_gone_an_hour_later(offline, zone, day, begins, ends):
    begins, ends = (to_ms(datetime.fromisoformat(each)) for each in (begins, ends))
    machine = Machine(offline.replace(timezone=zone), "m", begins - 1)
    before, machine.now = machine.salt(), begins
    assert machine.of(date.fromisoformat(day)) == (date.fromisoformat(day), salt := machine.salt())
    machine.now = ends - 1
    assert machine.salt() == salt != before
    machine.now = ends + HOUR - 1
    assert machine.salt(ends - 1) == salt != machine.salt(ends)
    assert holders(offline.data_dir, salt)

    machine.now += 1
    assert machine.salt(ends - 1) == machine.salt(ends)
    Machine(offline.replace(timezone=zone), "m", machine.now).salt()
    assert holders(offline.data_dir, salt) == []


def test_any_command_destroys_what_a_stopped_collector_left(offline):
    machine = Machine(offline, "m", now_ms() - 2 * DAY)
    salt = machine.salt()
    (file,) = holders(offline.data_dir, salt)
    (blocks := offline.data_dir / "the same blocks").hardlink_to(file)
    (notes := file.with_name("v1.notes")).touch()
    cli(machine.settings, "spool", "status")
    assert (file.exists(), blocks.read_bytes(), notes.exists()) == (False, bytes(32), True)


def test_a_disk_that_takes_no_salt_stops_nothing(offline, caplog):
    offline.data_dir.touch()
    machine = Machine(offline, "m")
    assert machine.salt() == machine.salt()
    assert "cannot be kept on disk" in caplog.text


def test_only_a_cookieless_source_needs_the_topic_and_it_must_delete_on_time(settings, caplog):
    name, cluster = salt_topic_name(settings), Cluster(settings)
    Machine(settings.replace(topic={"manage": False}), "m").share()
    assert f"Kafka has no topic {name!r}" in caplog.text
    assert plan_topics(settings) == []
    assert [change.topic for change in apply_topics(settings.replace(collector=COOKIELESS))] == [name]

    set_property(cluster, name, "retention.ms", str(7 * DAY))
    wait_for(lambda: topic_config(cluster, name)["retention.ms"] == str(7 * DAY))
    Machine(settings, "m").share()
    assert "would not delete a salt on time: it needs retention.ms=259200000" in caplog.text
    assert read_topic(settings, name) == []


@pytest.mark.slow
def test_kafka_deletes_a_salt_from_its_disk_with_no_collector_running(offline, monkeypatch):
    hurried = {"log.retention.check.interval.ms": 200, "log.initial.task.delay.ms": 0, "log.segment.delete.delay.ms": 0}
    kafka = LocalKafka(offline.data_dir, throwaway=True, properties=hurried)
    try:
        kafka.start()
        settings = offline.replace(kafka={"bootstrap_servers": kafka.bootstrap_servers}, collector=COOKIELESS)
        apply_topics(settings)
        machine = Machine(settings, "m")
        today, expires = machine.day_of(machine.now), now_ms() + 8000
        monkeypatch.setattr(machine, "_expiry", lambda day: expires + (day - today).days * DAY)
        monkeypatch.setattr("clickstream.producers.collector.salts._GRACE", 0)
        machine.share()
        salt, tomorrow = machine.salt(), machine.salt(machine.now + DAY)
        assert holders(offline.data_dir / "kafka", salt)
        wait_for(lambda: not holders(offline.data_dir / "kafka", salt))
        assert now_ms() >= expires
        assert holders(offline.data_dir / "kafka", tomorrow)
    finally:
        kafka.stop()
