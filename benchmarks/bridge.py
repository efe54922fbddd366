"""How fast one bridge process turns another topic's records into events, beside a plain loop on the same records."""

import argparse
import json
import random
import sys
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, Producer, TopicPartition
from harness import check, cluster, fresh, measure, report, target

from clickstream.admin import apply_topics
from clickstream.common import Settings, load_settings
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.kafka.properties import consumer_properties, producer_properties

PEAK = 1_000_000 / 60
_PARTITIONS = 6
_AGENT = (
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0 Safari/537.36"
)


def _flat(n: int, user: str, page: str, time: str) -> dict[str, Any]:
    return {"user_id": user, "event_type": "page_view", "timestamp": time, "url": page, "user_agent": _AGENT, "n": n}


def _nested(n: int, user: str, page: str, time: str) -> dict[str, Any]:
    return {"uid": user, "kind": "page_view", "at": time, "ctx": {"page": page, "agent": _AGENT, "n": n}}


def _segment(n: int, user: str, page: str, time: str) -> dict[str, Any]:
    context = {
        "page": {"url": page, "path": page.removeprefix("https://shop.example"), "title": "Shop", "referrer": ""},
        "library": {"name": "analytics.js", "version": "4.1.0"},
        "userAgent": _AGENT,
        "locale": "en-US",
        "ip": "203.0.113.7",
    }
    call = {"messageId": f"m-{n}", "anonymousId": user, "timestamp": time, "context": context}
    if n % 20:
        return call | {"type": "page", "properties": {"url": page, "title": "Shop"}}
    return call | {"type": "track", "event": "Order Completed", "properties": {"order_id": f"o-{n}", "total": 19.99}}


_MAP = ("eventType=kind", "timestamp=at", "url=ctx.page", "userAgent=ctx.agent")
SHAPES: dict[str, tuple[Callable[..., dict[str, Any]], list[str]]] = {
    "flat": (_flat, []),
    "nested": (_nested, [word for pair in _MAP for word in ("--map", pair)]),
    "segment": (_segment, []),
}


def fill(settings: Settings, topic: str, count: int) -> None:
    producer, chance = Producer(producer_properties(settings)), random.Random(1)
    for n in range(count):
        user, page = f"user-{chance.randrange(50_000)}", f"https://shop.example/p/{chance.randrange(5000)}"
        time = f"2026-03-02T10:{n // 60_000 % 60:02}:{n // 1000 % 60:02}.{n % 1000:03}Z"
        producer.produce(topic, json.dumps(SHAPES[topic][0](n, user, page, time)), user)
        if n % 50_000 == 0:
            producer.flush()
    check(producer.flush(60), 0)


def plain_loop(topic: str, count: int) -> None:
    """Reads each record as JSON and sends it on as JSON, with no mapping and no rules."""
    settings = load_settings()
    consumer, producer = Consumer(consumer_properties(settings, "plain")), Producer(producer_properties(settings))
    consumer.assign([TopicPartition(topic, partition, 0) for partition in range(_PARTITIONS)])
    while count:
        for record in consumer.consume(10_000, 0.1):
            if not record.error():
                producer.produce("plain", json.dumps(json.loads(record.value() or b"")), record.key())
                count -= 1
        producer.flush()
    consumer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=500_000)
    parser.add_argument("--runs", type=int, default=3)
    asked = parser.parse_args()
    with cluster() as settings:
        settings = settings.replace(topics=[{"name": name, "partitions": _PARTITIONS} for name in (*SHAPES, "plain")])
        apply_topics(settings)
        name, partitions = settings.topic.name, range(settings.topic.partitions)
        for topic, (_, options) in SHAPES.items():
            fill(settings, topic, asked.events)
            before, command = Cluster(settings).end_offsets(name, partitions), ("bridge", topic, *options, "--drain")
            costs = [
                measure(fresh(settings, f"{topic}{run}", None), "-m", "clickstream.admin.cli", *command)
                for run in range(asked.runs)
            ]
            after = Cluster(settings).end_offsets(name, partitions)
            check(sum(after.values()) - sum(before.values()), asked.events * asked.runs)
            report(topic, costs, asked.events)
            report("  plain loop", [measure(settings, __file__, "plain", topic, asked.events)], asked.events)
            cpu = sorted(cost.cpu for cost in costs)[asked.runs // 2]
            target(f"  CPU for a million {topic} records a minute", PEAK * cpu / asked.events, at_most=1, unit="cores")


if __name__ == "__main__":
    plain_loop(sys.argv[2], int(sys.argv[3])) if sys.argv[1:2] == ["plain"] else main()
