import asyncio
import re
import resource
import socket
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPException
from itertools import count
from types import SimpleNamespace

import psutil
import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from clickstream.admin.local import LocalKafka
from clickstream.admin.topics.changes import apply_topics
from clickstream.common.kafka.cluster import Cluster
from clickstream.producers import outbox
from clickstream.producers.client.sender import record_of
from clickstream.producers.collector import spool, spool_relay
from clickstream.producers.collector.spool_file import open_spool, spool_status
from clickstream.producers.outbox.relay import Relay
from clickstream.schemas import ClickEvent
from support import COMMAND, wait_for
from support.collector import metric, post, request, start_collector, stored_events
from support.pipeline import cli, cli_json, drain, events_counted, read_topic


@pytest.fixture
def unreachable(settings):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        yield settings.replace(kafka={"bootstrap_servers": address}, collector={"kafka_timeout": "200ms"})


@pytest.mark.slow
def test_each_200_counts_once_and_in_order_through_an_outage_and_a_kill(offline, spawn):
    kafka, acknowledged, done = LocalKafka(offline.data_dir, throwaway=True), defaultdict(list), threading.Event()
    target = SimpleNamespace(url=None)

    def visit(user):
        for number in count():
            event, status = {"eventId": number, "userId": user}, None
            while status != 200 and not done.wait(0.02):
                with suppress(OSError, HTTPException):
                    status = post(target, event).status
            if status != 200:
                return
            acknowledged[user].append(str(number))

    def wait_for_more():
        before = {user: len(acknowledged[user]) for user in users}
        wait_for(lambda: all(len(acknowledged[user]) > before[user] + 10 for user in users))

    users = [f"u{number}" for number in range(8)]
    try:
        kafka.start()
        apply_topics(offline)
        first = start_collector(spawn, offline, "--workers", 2)
        target.url = first.url
        with ThreadPoolExecutor(len(users)) as pool:
            try:
                visits = [pool.submit(visit, user) for user in users]
                wait_for_more()
                kafka.stop()
                wait_for_more()
                for process in [*psutil.Process(first.pid).children(), first]:
                    process.kill()
                assert spool_status(offline)["records"] >= 80
                second = start_collector(spawn, offline)
                target.url = second.url
                wait_for_more()
                kafka.start()
                # The traffic never pauses, and yet the spool empties.
                wait_for(lambda: metric(second, 'records_total{store="kafka"}') > 100)
            finally:
                done.set()
        assert [found.result() for found in visits] == [None] * len(users)
        wait_for(lambda: spool_status(offline)["records"] == 0)
        appeared = defaultdict(dict)
        for event in stored_events(offline):
            appeared[event.user_id][event.event_id] = None
        assert {user: list(ids) for user, ids in appeared.items()} == acknowledged
        drain(offline)
        assert events_counted(offline) == sum(map(len, acknowledged.values()))
    finally:
        kafka.stop()


def test_a_full_spool_gives_503_and_is_drained_by_hand(unreachable, settings, spawn):
    collector = start_collector(spawn, unreachable.replace(collector={"spool_size": 200_000}))
    replies = [post(collector, {"eventId": number, "userId": "a", "title": "x" * 50_000}) for number in range(8)]
    assert [reply.status for reply in replies] == [200] * 4 + [503] * 4
    assert (replies[-1].body["code"], replies[-1].headers["retry-after"]) == ("spool_full", "10")
    wait_for(lambda: request(collector, "GET", "/health/ready").status == 503)
    names = ('fallbacks_total{reason="timeout"}', 'refusals_total{code="spool_full"}', "breaker_open")
    assert [metric(collector, name) for name in names] == [1, 4, 1]
    collector.terminate()
    assert collector.wait(60) == 0
    assert cli_json(settings, "spool", "status")["records"] == 4
    cli(settings, "spool", "drain")
    assert [event.event_id for event in stored_events(settings)] == list("0123")


def test_a_request_that_kafka_may_hold_is_not_refused_by_a_spool_that_has_filled_meanwhile(unreachable, spawn):
    small = unreachable.replace(collector={"spool_size": 100_000})
    hasty, patient = (start_collector(spawn, small.replace(collector={"kafka_timeout": t})) for t in ("200ms", "4s"))
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(post, patient, {"userId": "a"})
        wait_for(lambda: waiting.done() or metric(patient, "in_flight") == 1)
        assert post(hasty, {"userId": "b", "title": "x" * 200_000}).status == 200
        assert waiting.result().status == 200
    assert post(patient, {"userId": "a"}).body["code"] == "spool_full"


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process's files")
def test_a_disk_that_takes_no_more_gives_503(offline, spawn):
    collector = start_collector(spawn, offline)  # There is no cluster at all.
    assert post(collector, {"userId": "a"}).status == 200
    resource.prlimit(collector.pid, resource.RLIMIT_FSIZE, (300_000, resource.RLIM_INFINITY))
    reply = post(collector, {"userId": "a", "title": "x" * 400_000})
    assert (reply.status, reply.body["code"]) == (503, "spool_failed")
    assert reply.body["message"].endswith("the spool takes no writes: disk I/O error.")
    resource.prlimit(collector.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert post(collector, {"userId": "a"}).status == 200
    assert spool_status(offline)["records"] == 2


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process's files")
def test_the_collector_starts_on_a_full_disk_and_goes_on_when_there_is_room(offline, spawn):
    # Python would cache bytecode that the limit had cut short, and every later import of it would fail.
    limited = partial(
        spawn, program=("env", "PYTHONDONTWRITEBYTECODE=1", "prlimit", "--fsize=3000:unlimited", *COMMAND)
    )
    collector = start_collector(limited, offline)
    assert post(collector, {"userId": "a"}).body["code"] == "spool_failed"
    assert "The spool cannot be opened" in collector.log()
    resource.prlimit(collector.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    wait_for(lambda: post(collector, {"userId": "a"}).status == 200)
    status = spool_status(offline)
    assert (status["records"], status["damaged"]) == (1, [])


def test_a_dead_letter_that_kafka_refuses_keeps_no_event_in_the_spool(settings, spawn):
    def limit_letters(size):
        entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
        topic = ConfigResource("topic", settings.dead_letter_topic, incremental_configs=[entry])
        cluster.admin.incremental_alter_configs([topic])[topic].result(30)

    cluster = Cluster(settings)
    limit_letters(100)
    collector = start_collector(spawn, settings.replace(collector={"kafka_timeout": "30s"}))
    for number in range(5):
        assert post(collector, [{"eventId": number, "userId": "a"}, {"title": "nobody's"}]).body["accepted"] == 1
    assert [metric(collector, f'records_total{{store="{store}"}}') for store in ("kafka", "spool")] == [5, 5]
    assert (metric(collector, "breaker_open"), spool_status(settings)["dead_letters"]) == (0, 5)
    limit_letters(1 << 24)
    wait_for(lambda: spool_status(settings)["records"] == 0)
    assert [event.event_id for event in stored_events(settings)] == list("01234")
    assert len(read_topic(settings, settings.dead_letter_topic)) == 5


def test_a_relay_that_fails_unexpectedly_says_so_and_starts_again(settings, monkeypatch, caplog):
    def fail_once(relay, stop):
        monkeypatch.setattr(Relay, "_turn", turn)
        raise KeyError("a bug")

    turn = Relay._turn
    monkeypatch.setattr(Relay, "_turn", fail_once)
    monkeypatch.setattr(spool_relay.log, "handlers", [caplog.handler])
    with closing(spool.Spool(settings)) as opened:
        asyncio.run(opened.add([record_of(ClickEvent(event_id="1", user_id="a"))], were_sent=False))
        wait_for(lambda: not opened.backlog())
    assert [event.event_id for event in stored_events(settings)] == ["1"]
    assert "KeyError: 'a bug'" in caplog.text


def test_a_long_backlog_is_sent_in_order_by_a_process_that_ends_with_its_collector(settings, unreachable, spawn):
    def relays(collector):
        found = psutil.process_iter(["ppid", "cmdline"])
        return [p for p in found if p.info["ppid"] == collector.pid and "spawn_main" in str(p.info["cmdline"])]

    record = record_of(ClickEvent(user_id="a"))
    records = [record._replace(value=b"%d" % number) for number in range(60_000)]
    with closing(open_spool(settings)) as file, file.transaction() as connection:
        outbox.add_records(connection, records)
    collector = start_collector(spawn, unreachable)
    (relay,) = wait_for(lambda: relays(collector))
    collector.kill()
    wait_for(lambda: not relay.is_running() or relay.status() == psutil.STATUS_ZOMBIE)

    collector = start_collector(spawn, settings)
    wait_for(lambda: not spool_status(settings)["records"] and not relays(collector))
    assert list(dict.fromkeys(message.value() for message in read_topic(settings))) == [r.value for r in records]


def test_a_spool_that_is_deleted_gives_no_false_200(offline, spawn):
    collector = start_collector(spawn, offline)
    assert post(collector, {"userId": "a"}).status == 200
    (offline.data_dir / "spool.db").unlink()
    assert post(collector, {"userId": "b"}).status == 200
    assert spool_status(offline)["records"] == 1


def test_sigterm_turns_readiness_off_and_finishes_the_request_in_flight(settings, spawn):
    collector = start_collector(spawn, settings.replace(collector={"max_in_flight": 1, "metrics_port": 0}))
    private = SimpleNamespace(url=re.search(r"Health and metrics are at (\S+)", collector.log())[1])
    assert request(collector, "GET", "/metrics").status == 404
    with socket.create_connection(("127.0.0.1", int(collector.url.rpartition(":")[2])), 60) as slow:
        slow.sendall(b'POST /v1/events HTTP/1.1\r\nHost: a\r\nContent-Length: 14\r\n\r\n{"userId"')
        wait_for(lambda: metric(private, "in_flight") == 1)
        assert post(collector, {"userId": "b"}).body["code"] == "overloaded"
        collector.terminate()
        wait_for(lambda: request(private, "GET", "/health/ready").status == 503)
        slow.sendall(b':"a"}')
        assert slow.recv(12) == b"HTTP/1.1 200"
    assert collector.wait(60) == 0
    assert [event.user_id for event in stored_events(settings)] == ["a"]
