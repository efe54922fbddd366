"""These need no fixture of ours, so that tests/test_install_client.py can run them with the client alone."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest

from clickstream.common import ClickstreamError, Settings
from clickstream.producers import ClickProducer, DeliveryError, DeliveryTimeout, QueueFull
from clickstream.producers.testing import FakeProducer
from clickstream.schemas import ClickEvent

DISABLED = Settings(producer={"enabled": False})


def click(name="e", **fields):
    return ClickEvent(event_id=name, user_id="ann", **fields)


def ids(producer):
    return [event.event_id for event in producer.events]


def changed_afterwards():
    event = click(properties={"a": 1})
    event.properties["a"] = object()
    return event


def test_it_keeps_events_as_a_consumer_would_read_them():
    own = click("own", source="till", version="1", revenue=19.99, properties={"items": [1]})
    with FakeProducer(topic="clicks", source="shop", version=2) as producer:
        receipts = [producer.send(own), producer.send(click("bare"))]
    assert [receipt.result(0) for receipt in receipts] == [("clicks", 0, 0), ("clicks", 0, 1)]
    first, second = producer.events
    assert (first.model_dump(), first.revenue) == (own.model_dump(), Decimal("19.99"))
    assert (second.source, second.version) == ("shop", "2")
    own.properties["items"].append(2)
    assert first.properties == {"items": [1]}


def test_it_keeps_events_whatever_the_settings_say_of_kafka():
    producer = FakeProducer(DISABLED.replace(schema_registry={"url": "http://127.0.0.1:9"}))
    producer.send(click())
    assert ids(producer) == ["e"]
    producer.events.clear()
    assert producer.events == []


def test_threads_get_an_offset_each():
    producer = FakeProducer()
    with ThreadPoolExecutor(4) as pool:
        offsets = list(pool.map(lambda n: producer.send(click(str(n))).result().offset, range(400)))
    assert [ids(producer)[offset] for offset in offsets] == [str(n) for n in range(400)]


@pytest.mark.parametrize("make", [FakeProducer, lambda: ClickProducer(DISABLED), ClickProducer])
@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (click(title="x" * 600_000), "too many bytes"),
        (click(correlation_id="x" * 300_000), "too many bytes"),
        (click(source="dlq-redrive:x:"), "source cannot begin"),
        ({"user_id": "ann"}, "must be a ClickEvent, not dict"),
        (click().model_copy(update={"user_id": 7}), "wrong value after it was made"),
        (click().model_copy(update={"site": None}), "wrong value after it was made"),
        (changed_afterwards(), "not JSON serializable"),
    ],
)
def test_every_producer_refuses_alike(make, event, cause):
    producer = make()
    with pytest.raises(DeliveryError, match=cause):
        producer.send(event)
    producer.close()
    with pytest.raises(DeliveryError, match="is closed"):
        producer.send(click())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "Kafka is not set up"),
        ({"bootstrap_servers": "127.0.0.1:9", "client": {"no.such": 1}}, "refuses kafka.client"),
        ({"bootstrap_servers": "127.0.0.1:9", "client": {"stats_cb": 1}}, "stats_cb"),
    ],
)
def test_settings_that_give_no_client_are_a_delivery_error(tmp_path, options, cause):
    producer, threads = ClickProducer(Settings(data_dir=tmp_path), **options), threading.active_count()
    with pytest.raises(DeliveryError, match=cause) as raised:
        producer.send(click())
    assert isinstance(raised.value, ClickstreamError)
    with pytest.raises(DeliveryError, match=cause), producer.transaction():
        producer.send(click())
    producer.close()
    assert threading.active_count() <= threads


def test_a_transaction_is_kept_whole_or_not_at_all():
    producer = FakeProducer()
    with producer.transaction():
        receipts = [producer.send(click(name)) for name in "ab"]
        assert producer.events == []
    with pytest.raises(KeyError), producer.transaction():
        producer.send(click("abandoned"))
        raise KeyError
    with producer.failing(), pytest.raises(DeliveryError, match="No event of the transaction"), producer.transaction():
        failed = producer.send(click("failed"))
    assert (ids(producer), [receipt.result().offset for receipt in receipts]) == (["a", "b"], [0, 1])
    with pytest.raises(DeliveryError, match="No event of the transaction"):
        failed.result()
    producer.close()


def test_a_failure_reaches_the_receipt_on_error_the_log_and_the_next_flush(caplog):
    seen = []
    producer = FakeProducer(source="shop", on_error=lambda event, error: seen.append((event.source, type(error))))
    with producer.failing(DeliveryTimeout("Kafka is down.")):
        receipt = producer.send(click("lost"))
    producer.send(click("kept"))
    with pytest.raises(DeliveryTimeout, match="Kafka is down"):
        receipt.result()
    with pytest.raises(DeliveryTimeout, match=r"^1 event.*Kafka is down"):
        producer.flush()
    producer.close()
    assert (seen, ids(producer)) == ([("shop", DeliveryTimeout)], ["kept"])
    assert "Event 'lost' was not acknowledged" in caplog.text


def test_a_full_queue_is_raised_by_send_alone():
    with FakeProducer() as producer, producer.failing(QueueFull), pytest.raises(QueueFull):
        producer.send(click(), block=True)
    assert producer.events == []
    with pytest.raises(TypeError, match="only with a DeliveryError"), producer.failing(KeyError):
        pass


def test_it_works_in_asyncio():
    async def main():
        async with producer as entered:
            assert (await entered.send(click("a"))).offset == 0
            async with producer.transaction():
                producer.send(click("b"))
            await producer.aflush()
            with producer.failing():
                producer.send(click("c"))

    producer = FakeProducer()
    with pytest.raises(DeliveryError, match=r"^1 event"):
        asyncio.run(main())
    assert ids(producer) == ["a", "b"]


def test_a_disabled_producer_needs_no_kafka_and_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLICKSTREAM_PRODUCER__ENABLED", "false")
    caplog.set_level(logging.INFO)
    with ClickProducer() as producer:
        receipts = [producer.send(click())]
        with producer.transaction():
            receipts.append(producer.send(click()))
        producer.flush()
    assert [receipt.result(0) for receipt in receipts] == [("website-clicks", -1, -1)] * 2
    assert "producer.enabled is false" in caplog.text
    assert list(Path().iterdir()) == []


def test_the_settings_of_the_whole_pipeline_are_read(tmp_path):
    rule = {"site": "shop", "from": "2026-01-01"}
    settings = Settings(timezone="Asia/Kolkata", exclude=[rule], archive={"query_memory": "2GiB"})
    producer = FakeProducer(settings, topic="other", shutdown_timeout=1.5)
    assert producer.send(click()).result().topic == "other"
