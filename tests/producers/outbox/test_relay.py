import json
import re
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from random import Random
from urllib.request import ProxyHandler, build_opener

import pytest
import sqlalchemy as sa
from confluent_kafka.admin import NewTopic
from prometheus_client import REGISTRY

from clickstream.admin.local import LocalKafka
from clickstream.admin.topics.changes import apply_topics
from clickstream.common import ClickstreamError, leases
from clickstream.common.database import Database
from clickstream.common.health import Health
from clickstream.common.kafka.cluster import Cluster
from clickstream.producers import outbox
from clickstream.producers.client.sender import record_of
from clickstream.producers.outbox import rounds
from clickstream.producers.outbox.relay import Relay
from clickstream.schemas import ClickEvent, decode, encode
from clickstream.schemas.wire.records import KafkaRecord
from support import on_both_databases, wait_for
from support.pipeline import cli, cli_json, read_topic
from support.registry import Gateway

pytestmark = pytest.mark.timeout(120)


@pytest.fixture
def url(new_store):
    return new_store()


@pytest.fixture
def shop(offline, url):
    """An application's database."""
    with closing(Database(offline.replace(store={"connect_timeout": "30s"}), url)) as database:
        with database.transaction() as connection:
            outbox.create_tables(connection)
        yield database


def click(name, **fields):
    return ClickEvent(event_id=name, user_id="ann", **fields)


def add(database, names, topic=None, **fields):
    records = [record_of(click(name, **fields), topic) for name in names]
    with database.transaction() as connection:
        outbox.add_records(connection, records)


def waiting(database):
    with database.snapshot() as connection:
        return outbox.waiting(connection)


def numbers(*span):
    return [str(number) for number in range(*span)]


def stored(settings, topic=None):
    return [decode(message.value()).event_id for message in read_topic(settings, topic)]


def first_copies(settings):
    return list(dict.fromkeys(stored(settings)))


def refusals(topic):
    return REGISTRY.get_sample_value("clickstream_outbox_refusals_total", {"topic": topic})


def drain(settings, database):
    Relay(settings, database).run(threading.Event(), drain=True)


@contextmanager
def relaying(settings, database):
    stop, health = threading.Event(), Health()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(Relay(settings, database, health).run, stop)
        try:
            yield health
        finally:
            stop.set()
            running.result()


@on_both_databases
def test_rows_are_sent_in_order_and_deleted(settings, shop):
    add(shop, numbers(2500), source="till", correlation_id="order-7")
    drain(settings, shop)
    assert stored(settings) == numbers(2500)
    last = read_topic(settings)[-1]
    assert (last.key(), last.headers()) == (b"ann", [("event-source", b"till"), ("correlation-id", b"order-7")])
    assert waiting(shop) == 0
    assert REGISTRY.get_sample_value("clickstream_outbox_sent_total", {"topic": settings.topic.name}) == 2500


@pytest.mark.parametrize("database", ["postgresql"])
def test_a_transaction_that_commits_after_a_later_id_is_still_sent(settings, shop):
    with relaying(settings, shop), shop.engine.connect() as slow, shop.engine.connect() as undone:
        outbox.add(slow, click("slow"))
        outbox.add(undone, click("undone"))
        add(shop, ["quick"])
        wait_for(lambda: waiting(shop) == 0)
        assert stored(settings) == ["quick"]
        undone.rollback()
        slow.commit()
        wait_for(lambda: waiting(shop) == 0)
    assert stored(settings) == ["quick", "slow"]


@on_both_databases
@pytest.mark.parametrize("lease_works", [True, False])
def test_two_relays_keep_the_order_and_with_the_lease_send_each_row_once(settings, shop, monkeypatch, lease_works):
    if not lease_works:
        monkeypatch.setattr(leases, "claim", lambda *_: True)
    add(shop, numbers(500))
    with relaying(settings, shop), relaying(settings, shop):
        for start in range(500, 1500, 50):
            add(shop, numbers(start, start + 50))
        wait_for(lambda: waiting(shop) == 0)
    assert first_copies(settings) == numbers(1500)
    assert (len(stored(settings)) == 1500) == lease_works


@on_both_databases
def test_another_relay_takes_over_from_one_that_is_killed(settings, shop, url, spawn):
    add(shop, numbers(5000))
    relay = spawn(settings, "relay", "--url", url)
    wait_for(lambda: relay.poll() or waiting(shop) < 5000)
    relay.kill()
    assert relay.wait() == -signal.SIGKILL
    add(shop, numbers(5000, 5010))
    with shop.transaction() as connection:  # Its lease is left behind. Most of the term is skipped.
        assert connection.execute(leases.table.update().values(until=leases.table.c.until - 8500)).rowcount == 1
    assert cli_json(settings.replace(outbox={"url": url}), "relay", "--drain") == {"drained": True}
    assert first_copies(settings) == numbers(5010)


def test_a_drain_ends_when_another_relay_has_emptied_the_table(settings, shop):
    with relaying(settings, shop):
        add(shop, ["first"])
        wait_for(lambda: waiting(shop) == 0)
        add(shop, ["second"])
        drain(settings, shop)
        assert stored(settings) == ["first", "second"]
    with shop.snapshot() as connection:
        assert connection.execute(leases.table.select()).all() == []


@pytest.mark.slow
def test_rows_wait_while_kafka_is_down_and_are_then_sent_once(offline, shop, monkeypatch):
    monkeypatch.setattr(rounds, "_SLOW_SECONDS", 0.2)
    cluster = LocalKafka(offline.data_dir, throwaway=True)
    try:
        cluster.start()
        apply_topics(offline)
        with relaying(offline, shop) as health:
            add(shop, ["before"])
            wait_for(lambda: waiting(shop) == 0)
            cluster.stop()
            add(shop, numbers(100))
            wait_for(lambda: "Kafka does not acknowledge" in (health.problem or ""))
            assert waiting(shop) == 100
            cluster.start()
            wait_for(lambda: waiting(shop) == 0 and health.problem is None)
        assert stored(offline) == ["before", *numbers(100)]
    finally:
        cluster.stop()


def test_a_database_that_is_locked_is_waited_out(settings, shop, url):
    add(shop, ["a"])
    impatient = Database(settings.replace(store={"connect_timeout": "50ms"}), url)
    with closing(sqlite3.connect(sa.make_url(url).database)) as application:
        application.execute("BEGIN EXCLUSIVE")
        with relaying(settings, impatient) as health:
            wait_for(lambda: "database is locked" in (health.problem or ""))
            application.rollback()
            wait_for(lambda: waiting(shop) == 0)
    assert stored(settings) == ["a"]


def test_a_missing_topic_holds_up_only_its_own_rows(settings, shop):
    settings = settings.replace(kafka={"client": {"topic.metadata.propagation.max.ms": 100}})
    late = f"{settings.topic.name}.late"
    held = rounds.ROUND_ROWS + 500
    add(shop, numbers(held), late)
    add(shop, ["main"])
    with relaying(settings, shop) as health:
        wait_for(lambda: waiting(shop) == held and refusals(late))
        assert stored(settings) == ["main"]
        wait_for(lambda: f"no topic {late!r}" in (health.problem or ""))
        cluster = Cluster(settings)
        cluster.admin.create_topics([NewTopic(late, 1, 1)])[late].result(30)
        wait_for(lambda: waiting(shop) == 0 and health.problem is None)
    assert stored(settings, late) == numbers(held)


def test_no_row_overtakes_one_that_its_topic_refuses(settings, shop):
    small, cluster = f"{settings.topic.name}.small", Cluster(settings)
    cluster.admin.create_topics([NewTopic(small, 1, 1, config={"max.message.bytes": "2000"})])[small].result(30)
    add(shop, ["a", "b"], small)
    add(shop, ["large"], small, title=Random(1).randbytes(5000).hex())
    add(shop, ["c", "d"], small)
    add(shop, ["main"])
    with relaying(settings, shop) as health:
        wait_for(lambda: waiting(shop) == 3 and (refusals(small) or 0) >= 2)
        assert re.search(r"Row 3: .*too large", health.problem)
        assert (stored(settings, small), stored(settings)) == (["a", "b"], ["main"])
        with shop.transaction() as connection:
            connection.execute(outbox.table.delete().where(outbox.table.c.id == 3))
        wait_for(lambda: waiting(shop) == 0)
    assert stored(settings, small) == list("abcd")


def test_a_damaged_row_is_named_and_the_relay_is_ready_again_once_it_is_deleted(settings, shop):
    add(shop, ["a"])
    with shop.transaction() as connection:
        connection.execute(outbox.table.update().values(headers="not JSON"))
    with relaying(settings, shop) as health:
        wait_for(lambda: "Row 1 is damaged" in (health.problem or ""))
        with shop.transaction() as connection:
            assert connection.execute(outbox.table.delete()).rowcount == 1
        wait_for(lambda: health.problem is None)


def test_rows_that_are_too_large_only_together_all_get_through(settings, shop):
    settings = settings.replace(topic={"config": {"max.message.bytes": 5000}}, kafka={"compression": "none"})
    apply_topics(settings, lambda _: True)
    add(shop, numbers(100), title="x" * 300)
    drain(settings, shop)
    assert stored(settings) == numbers(100)
    assert refusals(settings.topic.name) == 0


def test_events_wait_for_the_registry_and_dead_letters_go_as_they_are(settings, shop):
    event = click("a")
    letters = [encode(event), b"x" * 3_000_000]
    with shop.transaction() as connection:
        records = [KafkaRecord(settings.dead_letter_topic, b"ann", value, [("why", "é")]) for value in letters]
        outbox.add_records(connection, [record_of(event), *records])
    with Gateway(0) as registry:
        registry.fault = 503, b"Try later"
        with relaying(settings.replace(schema_registry={"url": registry.url}), shop) as health:
            wait_for(lambda: waiting(shop) == 1 and "registry" in (health.problem or ""))
            answer = {"id": 7, "version": 1, "subject": f"{settings.topic.name}-value", "schema": '"null"'}
            registry.fault = 200, json.dumps(answer).encode()
            wait_for(lambda: waiting(shop) == 0)
    assert [message.value() for message in read_topic(settings)] == [b"\0\0\0\0\7" + encode(event)[10:]]
    sent = [(message.value(), message.headers()) for message in read_topic(settings, settings.dead_letter_topic)]
    assert sent == [(value, [("why", "é".encode())]) for value in letters]


def test_the_registry_hears_of_another_topic_only_once_it_has_an_event(settings, shop):
    other, event = f"{settings.topic.name}-alerts", click("a")
    apply_topics(settings.replace(topics=[{"name": other, "partitions": 1}]))
    with shop.transaction() as connection:
        outbox.add_records(connection, [KafkaRecord(other, b"ann", b"{}", [])])
    with Gateway(0) as registry:
        registry.fault = 503, b"Try later"
        with relaying(settings.replace(schema_registry={"url": registry.url}), shop):
            wait_for(lambda: waiting(shop) == 0)
            registry.fault = 200, json.dumps({"id": 7, "version": 1, "subject": "s", "schema": '"null"'}).encode()
            with shop.transaction() as connection:
                outbox.add(connection, event, other)
            wait_for(lambda: waiting(shop) == 0)
    assert [message.value()[:5] for message in read_topic(settings, other)] == [b"{}", b"\0\0\0\0\7"]


def test_a_row_of_a_newer_format_is_refused_and_kept(settings, shop):
    add(shop, ["a"])
    with shop.transaction() as connection:
        connection.execute(outbox.table.update().values(version=2))
    with pytest.raises(ClickstreamError, match="format 2, which is too new"):
        drain(settings, shop)
    assert waiting(shop) == 1


@on_both_databases
def test_a_relay_names_a_missing_table(offline, url):
    with pytest.raises(ClickstreamError, match=r"no table clickstream_outbox.\nRun `clickstream relay"):
        drain(offline, Database(offline, url))


def test_the_command_creates_the_tables_serves_health_and_stops_on_sigterm(settings, spawn):
    relay = spawn(settings, "relay", "--url", "sqlite:///shop.db")
    wait_for(lambda: "Relaying the outbox" in relay.log())
    with closing(sqlite3.connect("shop.db", timeout=30)) as connection:
        with connection:
            outbox.add(connection, click("a"))
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)

    def get(path):
        with build_opener(ProxyHandler({})).open(re.search(r"http://127\S+", relay.log())[0] + path) as reply:
            return reply.read().decode()

    wait_for(lambda: f'clickstream_outbox_sent_total{{topic="{settings.topic.name}"}} 1.0' in get("/metrics"))
    assert get("/health/ready") == "ok\n"
    relay.terminate()
    assert relay.wait(30) == 0
    assert stored(settings) == ["a"]


def test_the_command_refuses_a_wrong_url(offline):
    assert "outbox.url must be" in cli(offline, "relay", "--url", "mysql://shop", status=1).stderr
