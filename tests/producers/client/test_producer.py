import asyncio
import gc
import re
import socket
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from confluent_kafka.admin import NewTopic

from clickstream.admin.local import LocalKafka
from clickstream.admin.topics.changes import apply_topics
from clickstream.common.errors import ClickstreamError
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.kafka.properties import producer_properties
from clickstream.common.times import now_ms
from clickstream.producers import ClickProducer, DeliveryError, DeliveryTimeout, QueueFull
from clickstream.producers.client import sender as core
from clickstream.producers.client.bulk import BulkSender
from clickstream.schemas import ClickEvent, decode
from support import wait_for
from support.pipeline import read_topic

pytestmark = pytest.mark.timeout(120)

NO_ACKS = {"acks": 0, "enable.idempotence": False}
PREAMBLE = """
import multiprocessing, os, sys
from clickstream.producers import ClickProducer
from clickstream.schemas import ClickEvent

producer = ClickProducer(client={"linger.ms": 300})

def send(name):
    return producer.send(ClickEvent(user_id="u", event_id=name))

"""


def click(name="e", user="u", **fields):
    return ClickEvent(event_id=name, user_id=user, **fields)


def noise(size):
    return Random(1).randbytes(size // 2).hex()


def stored_ids(settings):
    return [decode(message.value()).event_id for message in read_topic(settings)]


def try_to_store(producer):
    with suppress(DeliveryError):
        return producer.send(click()).result(30)


@pytest.fixture
def down(offline):
    """Settings whose Kafka is a port that the test holds and does not listen on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        yield offline.replace(kafka={"bootstrap_servers": address}, shutdown_timeout="300ms")


@pytest.fixture
def strict(settings):
    """Settings whose topic refuses records of more than 2,000 bytes."""
    cluster, name = Cluster(settings, timeout=30), f"{settings.topic.name}.strict"
    cluster.admin.create_topics([NewTopic(name, 1, 1, config={"max.message.bytes": "2000"})])[name].result()
    cluster.end_offsets(name, [0])
    return settings.replace(topic={"name": name})


@pytest.fixture
def script(spawn):
    def run(settings, code):
        process = spawn(settings, "-c", PREAMBLE + code, program=[sys.executable])
        assert process.wait(60) == 0
        assert "Traceback" not in process.log()
        return process.log()

    return run


def test_each_users_events_keep_their_order_across_threads(settings):
    def visit(thread):
        for step in range(1000):
            producer.send(click(str(step), f"user-{thread}-{step % 5}"))

    with ClickProducer(settings) as producer, ThreadPoolExecutor(4) as pool:
        list(pool.map(visit, range(4)))
    steps, partitions = defaultdict(list), defaultdict(set)
    for message in read_topic(settings):
        steps[message.key().decode()].append(int(decode(message.value()).event_id))
        partitions[message.key()].add(message.partition())
    assert steps == {f"user-{thread}-{n}": list(range(n, 1000, 5)) for thread in range(4) for n in range(5)}
    assert {len(found) for found in partitions.values()} == {1}


def test_a_record_has_the_key_the_headers_and_the_receipts_position(settings):
    own = click("own", "zoë", source="till", version="1", correlation_id="order-7")
    with ClickProducer(settings, source="shop", version=2) as producer:
        receipts = [producer.send(own), producer.send(ClickEvent(event_id="bare", anonymous_id=0))]
    records = {(message.topic(), message.partition(), message.offset()): message for message in read_topic(settings)}
    first, second = (records[receipt.result(0)] for receipt in receipts)
    assert [receipt.event_id for receipt in receipts] == ["own", "bare"]
    assert (first.key(), second.key()) == ("zoë".encode(), b"0")
    assert first.headers() == [("event-source", b"till"), ("correlation-id", b"order-7")]
    assert second.headers() == [("event-source", b"shop"), ("correlation-id", b"bare")]
    assert decode(first.value()) == own
    assert (decode(second.value()).source, decode(second.value()).version) == ("shop", "2")


def test_the_records_timestamp_is_the_time_of_sending(settings):
    before = now_ms()
    with ClickProducer(settings) as producer:
        for year in (2001, 2999):
            producer.send(click(timestamp=datetime(year, 1, 1, tzinfo=UTC)))
    after = now_ms()
    records = read_topic(settings)
    assert [decode(message.value()).timestamp.year for message in records] == [2001, 2999]
    assert all(before <= message.timestamp()[1] <= after for message in records)


def test_a_receipt_can_be_awaited_and_cancelling_the_wait_does_not_cancel_the_send(settings):
    async def main():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await producer.send(click("impatient"))
        return await producer.send(click("patient"))

    with ClickProducer(settings, client={"linger.ms": 300}) as producer:
        assert asyncio.run(main()).offset == 1
    assert stored_ids(settings) == ["impatient", "patient"]


def test_flushing_and_leaving_do_not_block_the_event_loop(down):
    async def main():
        with pytest.raises(DeliveryTimeout, match=r"^1 event.*closed before"):
            async with ClickProducer(down, on_error=from_the_loop) as producer:
                receipt = producer.send(click())
                flushing = asyncio.create_task(producer.aflush(60))
                await asyncio.sleep(0)
                assert not flushing.done()
                flushing.cancel()
        assert receipt.done()

    def from_the_loop(*_):
        """It runs while the producer closes, and gets no answer from a loop that is blocked."""
        answers.append(asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "awake"), runner.get_loop()).result(10))

    answers = []
    with asyncio.Runner() as runner:
        runner.run(main())
    assert answers == ["awake"]


def test_async_flush_and_close_wait_for_kafka(settings):
    async def main():
        first = producer.send(click("a"))
        await producer.aflush()
        assert first.done()
        second = producer.send(click("b"))
        await producer.aclose()
        assert second.done()

    producer = ClickProducer(settings, client={"linger.ms": 200})
    asyncio.run(main())
    assert stored_ids(settings) == ["a", "b"]


def test_receipts_complete_after_a_burst_with_no_further_call(settings):
    with ClickProducer(settings) as producer:
        receipts = [producer.send(click(str(n))) for n in range(5000)]
        wait_for(lambda: all(receipt.done() for receipt in receipts), 60)
    assert [receipt.result(0).offset for receipt in receipts] == list(range(5000))


def test_a_disabled_producer_sends_nothing(settings):
    with ClickProducer(settings.replace(producer={"enabled": False})) as producer:
        producer.send(click("unsent"))
    with ClickProducer(settings) as producer:
        producer.send(click("sent"))
    assert stored_ids(settings) == ["sent"]


@pytest.mark.parametrize(("compression", "codec"), [(None, 4), ("gzip", 1)])
def test_batches_are_idempotent_and_compressed_with_zstd_or_gzip(kafka, settings, compression, codec):
    with ClickProducer(settings, compression=compression) as producer:
        stored = producer.send(click(title="again " * 1000)).result(30)
    log = kafka.brokers[0].folder / "data" / f"{stored.topic}-{stored.partition}" / f"{0:020}.log"
    batch = log.read_bytes()
    assert batch[22] & 7 == codec  # The low bits of the batch's attributes.
    assert int.from_bytes(batch[43:51], signed=True) >= 0  # Its producer id is -1 without idempotence.
    assert stored_ids(settings) == ["e"]


def test_arguments_override_the_settings_file(settings, down):
    Path("clickstream.toml").write_text(f'kafka.bootstrap_servers = "{down.kafka.bootstrap_servers}"')
    with ClickProducer(bootstrap_servers=settings.kafka.bootstrap_servers, topic=settings.topic.name) as producer:
        producer.send(click())
    assert stored_ids(settings) == ["e"]
    with pytest.raises(ClickstreamError, match="acks cannot be set"):
        ClickProducer(settings, client={"acks": 1})


def test_a_full_queue_raises_at_once_or_after_the_timeout(down):
    producer = ClickProducer(down, client={"queue.buffering.max.messages": 2})
    producer.send(click())
    producer.send(click())
    with pytest.raises(QueueFull, match="block=True"):
        producer.send(click())
    with pytest.raises(QueueFull):
        producer.send(click(), block=True, timeout=0.05)
    with pytest.raises(DeliveryTimeout, match=r"^2 event"):
        producer.close()


@pytest.mark.slow
def test_it_starts_while_kafka_is_down_and_delivers_once_it_is_up(offline, caplog):
    cluster, settings = LocalKafka(offline.data_dir, throwaway=True), offline.replace(topic={"partitions": 1})
    try:
        cluster.start()
        apply_topics(settings)
        cluster.stop()
        with (
            ThreadPoolExecutor(1) as pool,
            ClickProducer(settings, client={"queue.buffering.max.messages": 3}) as producer,
        ):
            receipts = [producer.send(click(name)) for name in "abc"]
            blocked = pool.submit(producer.send, click("d"), block=True)
            with pytest.raises(DeliveryTimeout, match="may still be stored"):
                receipts[0].result(0.1)
            with pytest.raises(DeliveryTimeout, match=r"3 event.*may still be stored"):
                producer.flush(0.1)
            wait_for(lambda: "Events wait in memory" in caplog.text)
            assert not blocked.done()
            cluster.start()
            assert [receipt.result(60).offset for receipt in [*receipts, blocked.result(60)]] == [0, 1, 2, 3]
        assert stored_ids(settings) == list("abcd")
    finally:
        cluster.stop()


def test_leaving_with_kafka_down_reports_each_event_and_closes(down):
    failed = []
    with (
        pytest.raises(DeliveryTimeout, match=r"^2 event.*may still be stored"),
        ClickProducer(down, on_error=lambda event, _: failed.append(event.event_id)) as producer,
    ):
        receipts = [producer.send(click(name)) for name in "ab"]
    assert failed == ["a", "b"]
    for receipt in receipts:
        with pytest.raises(DeliveryTimeout, match="closed before Kafka answered"):
            receipt.result(0)
    with pytest.raises(DeliveryError, match="is closed"):
        producer.send(click())


def test_an_exception_in_the_block_is_not_hidden_by_a_failed_delivery(down, caplog):
    with pytest.raises(KeyError), ClickProducer(down) as producer:
        producer.send(click("lost"))
        raise KeyError
    assert "Event 'lost' was not acknowledged" in caplog.text


def test_a_raising_client_callback_does_not_stop_the_reports(down, caplog):
    producer = ClickProducer(down, client={"statistics.interval.ms": 100, "stats_cb": lambda _: 1 / 0})
    producer.send(click())
    wait_for(lambda: "A callback in kafka.client raised" in caplog.text, 30)
    with pytest.raises(DeliveryTimeout, match=r"^1 event"):
        producer.close()


def test_closing_frees_the_clients_threads_without_the_collector(down):
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    gc.disable()
    try:
        before, producer = threads(), ClickProducer(down)
        producer.send(click())
        assert threads() - before
        with pytest.raises(DeliveryTimeout):
            producer.close()
        wait_for(lambda: not threads() - before, 10)
    finally:
        gc.enable()


def test_a_process_flushes_at_exit(settings, script):
    script(settings, "for n in range(200): send(str(n))")
    assert stored_ids(settings) == [str(n) for n in range(200)]


def test_with_kafka_down_a_process_exits_at_the_deadline_and_names_what_it_held(down, script):
    said = script(down, "send('held')")
    assert re.search(r"Event 'held' was not acknowledged.*may still be stored", said)


def test_forked_children_connect_anew_and_flush_only_their_own_events(settings, script):
    code = """
send("connected").result(30)
send("waiting at the fork")
if (child := os.fork()) == 0:
    send("forked")
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
worker = multiprocessing.get_context("fork").Process(target=send, args=["multiprocessing"])
worker.start()
worker.join()
send("parent")
"""
    script(settings, code)
    assert sorted(stored_ids(settings)) == ["connected", "forked", "multiprocessing", "parent", "waiting at the fork"]


def test_a_module_level_producer_works_under_gunicorn_preload(settings, spawn):
    application = """
send("master").result(30)

def app(environ, start_response):
    send(environ["PATH_INFO"])
    start_response("200 OK", [])
    return [b"queued"]
"""
    Path("shop.py").write_text(PREAMBLE + application)
    # Each worker exits after five requests, with events still waiting.
    options = ["--preload", "--workers=2", "--max-requests=5", "--bind=127.0.0.1:0", "--no-control-socket"]
    server = spawn(settings, *options, "shop:app", program=[sys.executable, "-m", "gunicorn"])
    try:
        address = wait_for(lambda: re.search(r"Listening at: (\S+)", server.log()))[1]
        paths = [f"/{n}" for n in range(17)]
        for path in paths:
            with build_opener(ProxyHandler({})).open(address + path, timeout=30) as reply:
                assert reply.read() == b"queued"
    finally:
        server.terminate()
        status = server.wait(60)
    assert status == 0
    assert not re.search("Traceback|SIGKILL|TIMEOUT", server.log())
    assert sorted(stored_ids(settings)) == sorted(["master", *paths])


def test_an_unknown_topic_is_named_and_used_once_it_exists(settings):
    settings = settings.replace(topic={"name": f"{settings.topic.name}.later"})
    producer = ClickProducer(settings, client={"topic.metadata.propagation.max.ms": 500})
    cause = f"no topic '{settings.topic.name}'.*topics apply"
    with pytest.raises(DeliveryError, match=cause):
        producer.send(click()).result(30)
    with pytest.raises(DeliveryError, match=cause):
        producer.send(click()).result(30)
    with pytest.raises(DeliveryError, match=cause):
        producer.flush()
    apply_topics(settings)
    assert wait_for(lambda: try_to_store(producer), 30).offset == 0
    producer.close()


def test_an_oversized_event_is_refused_and_harms_no_other(settings):
    with ClickProducer(settings) as producer:
        with pytest.raises(DeliveryError, match="the limit is 524,288"):
            producer.send(click("too large", title=noise(524_288)))
        producer.send(click("large", title=noise(524_000)))
    assert stored_ids(settings) == ["large"]


def test_a_refused_event_reaches_the_receipt_on_error_the_log_and_the_next_flush(strict, caplog):
    failed = []

    def on_error(event, error):
        failed.append((event.event_id, type(error)))
        sys.exit("a bug in the application")

    async def send():
        await producer.send(click("refused", title=noise(20_000)))

    with ClickProducer(strict, on_error=on_error) as producer:
        with pytest.raises(DeliveryError, match="too large"):
            asyncio.run(send())
        with pytest.raises(DeliveryError, match=r"^1 event.*too large"):
            producer.flush()
        producer.send(click("next"))
    assert failed == [("refused", DeliveryError)]
    assert "Event 'refused' was not acknowledged" in caplog.text
    assert "a bug in the application" in caplog.text
    assert stored_ids(strict) == ["next"]


def test_a_waiting_on_error_holds_up_no_sender(strict):
    entered, sent, released = threading.Event(), threading.Event(), []

    def on_error(*_):
        entered.set()
        released.append(sent.wait(10))

    producer = ClickProducer(strict, on_error=on_error)
    producer.send(click(title=noise(20_000)))
    assert entered.wait(30)
    producer.send(click("meanwhile"))
    sent.set()
    with pytest.raises(DeliveryError, match=r"^1 event"):
        producer.close()
    assert released == [True]


def test_a_client_that_fails_fatally_is_replaced(strict):
    # With this property, any refused batch is fatal to the client.
    producer = ClickProducer(strict, client={"enable.gapless.guarantee": True})
    with pytest.raises(DeliveryError):
        producer.send(click(title=noise(20_000))).result(30)
    assert wait_for(lambda: try_to_store(producer), 30).offset == 0
    with pytest.raises(DeliveryError, match="not acknowledged"):
        producer.close()


def test_a_success_without_an_offset_is_not_counted_as_stored(settings, monkeypatch):
    # Settings refuse acks=0, but it is the one sure way to have the real client report such a success.
    monkeypatch.setattr(core, "producer_properties", lambda given: producer_properties(given) | NO_ACKS)
    with pytest.raises(DeliveryError, match="no offset"), ClickProducer(settings) as producer:
        producer.send(click())
    with pytest.raises(DeliveryError, match="no offset"), BulkSender(settings, settings.topic.name) as sender:
        sender.send(b"u", b"{}", [])
    assert sender.stored == 0


def test_the_bulk_sender_waits_for_room(settings):
    values = [b"%d" % n for n in range(100)]
    with BulkSender(settings, settings.topic.name, {"queue.buffering.max.messages": 10, "linger.ms": 0}) as sender:
        for value in values:
            sender.send(b"u", value, [])
    assert sender.stored == 100
    assert [message.value() for message in read_topic(settings)] == values


def test_the_bulk_sender_gives_up_when_kafka_acknowledges_nothing(down):
    with pytest.raises(DeliveryTimeout, match="may still be stored"), BulkSender(down, "clicks") as sender:
        sender.send(b"u", b"{}", [])
