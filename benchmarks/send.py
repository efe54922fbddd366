"""The CPU time of `ClickProducer.send(ClickEvent(...))`, beside a plain loop with fastavro that checks nothing."""

import argparse
import io
import json
import statistics
import sys
import time
import uuid
from typing import Any

import fastavro
from confluent_kafka import Producer

from clickstream.common import Settings, load_settings
from clickstream.common.kafka.properties import producer_properties
from clickstream.producers import ClickProducer
from clickstream.schemas import ClickEvent
from clickstream.schemas.wire.avro import CURRENT, WIRE_NAMES

AGENT = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36"
# What an event has beside its user and its URL.
SHAPES: dict[str, dict[str, Any]] = {
    "bare": {},
    "page view": {"referrer": "https://www.google.com/", "title": "Teapots", "user_agent": AGENT},
    "with properties": {"event_type": "cart.add", "properties": {"sku": "teapot", "quantity": 2, "gift": False}},
}


def ours(settings: Settings, count: int, shape: dict[str, Any]) -> None:
    with ClickProducer(settings) as producer:  # Leaving raises unless every receipt is a success.
        for n in range(count):
            event = ClickEvent(user_id=f"user-{n % 10_000}", url=f"https://shop.example/products/{n % 500}", **shape)
            producer.send(event, block=True)


def plain(settings: Settings, count: int, shape: dict[str, Any]) -> None:
    """The same records, through a client with the same properties."""
    producer, topic, failures = Producer(producer_properties(settings)), settings.topic.name, []
    fixed = {"eventType": "page_view", "source": "python", "site": "default", "origin": "live"}
    fixed |= {WIRE_NAMES[name]: value for name, value in shape.items()}

    def delivered(error: object, _message: object) -> None:
        if error:
            failures.append(error)

    for n in range(count):
        event_id, user, now = str(uuid.uuid4()), f"user-{n % 10_000}", time.time_ns() // 1_000_000
        url = f"https://shop.example/products/{n % 500}"
        event = {**fixed, "eventId": event_id, "userId": user, "timestamp": now, "receivedAt": now, "url": url}
        if "properties" in event:
            event["properties"] = json.dumps(event["properties"])
        value = io.BytesIO()
        value.write(CURRENT.header)
        fastavro.schemaless_writer(value, CURRENT.parsed, event)
        headers: Any = [("event-source", "python"), ("correlation-id", event_id)]
        while True:
            try:
                producer.produce(topic, value.getvalue(), user, headers=headers, on_delivery=delivered)
                break
            except BufferError:
                producer.poll(0.005)
        producer.poll(0)
    if producer.flush(60) or failures:
        sys.exit(f"Not every record was stored: {failures[:1]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=200_000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:  # In a process of its own, which has loaded only what a service would.
        loop, settings, began = {"ours": ours, "plain": plain}[options.one[0]], load_settings(), time.process_time()
        loop(settings, options.events, SHAPES[options.one[1]])
        return print(time.process_time() - began)

    from harness import HERE, check, cluster, measure_command, target

    from clickstream.admin import apply_topics
    from clickstream.consumers.runtime.members import end_offsets

    with cluster() as settings:
        apply_topics(settings)
        for shape in SHAPES:
            rates: dict[str, list[float]] = {"ours": [], "plain": []}
            for _ in range(options.runs):
                for loop, found in rates.items():
                    before = sum(end_offsets(settings).values())
                    command = [sys.executable, HERE / "send.py", "--events", options.events, "--one", loop, shape]
                    found.append(options.events / float(measure_command(settings, command)[1][-1]))
                    check(sum(end_offsets(settings).values()) - before, options.events)
            for loop, found in rates.items():
                print(
                    f"{shape + ', ' + loop:24}{statistics.median(found):8,.0f} events per CPU s "
                    f"({min(found):,.0f} to {max(found):,.0f})"
                )
            ratio = statistics.median(rates["ours"]) / statistics.median(rates["plain"])
            target(f"send, {shape}, against the plain loop", ratio, at_least=1)


if __name__ == "__main__":
    main()
