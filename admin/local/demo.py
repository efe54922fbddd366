"""The demo's traffic: nine weeks of a growing shop's past, which runs on into its present."""

import json
import math
import threading
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from random import Random
from typing import Any

from ...common.files import replacing
from ...common.health import Health
from ...common.settings import Settings
from ...common.times import DAY, HOUR, MINUTE, SECOND, now_ms
from ...common.web import serving
from ...producers.client.bulk import BulkSender
from ...producers.simulator import shop
from ...producers.simulator.traffic import stamped
from ...schemas.wire.batch import to_batch

SITE = "shop.example"
"""Apart from `default`, which then holds only what the demo's user sends."""

_PAST = 63 * DAY
_CHUNK = 12 * HOUR
_VISITS_AN_HOUR = 110
_RETURNING_SHARE = 0.45
_REGULARS_SHARE = 0.4
"""Of the returning visits. Each hour's first visitor becomes a regular."""


def send_demo_traffic(settings: Settings, stop: threading.Event) -> None:
    """Keep up with the clock until `stop` is set, and meanwhile send the past, newest first, as that is seen first.

    A file has the span that Kafka has acknowledged. The traffic depends only on the clock, so the hours that a
    crash can make it send again are counted as duplicates.
    """
    file, health = settings.data_dir / "traffic.json", Health()
    opened, since, until = json.loads(file.read_text()) if file.exists() else [now_ms()] * 3

    def save(*span: int) -> None:
        with replacing(file) as stream:
            stream.write(json.dumps([opened, *span]).encode())

    save(since, until)
    with serving(health, settings.worker.host, 0), BulkSender(settings, settings.topic.name) as sender:
        while not stop.is_set():
            now = now_ms()
            until = max(until, now - _PAST)
            earlier, later = max(since - _CHUNK, opened - _PAST), max(until, min(until + _CHUNK, now))
            if records := traffic_between(earlier, since, opened) + traffic_between(until, later, opened):
                sender.send_events(to_batch(records))
                sender.flush()
            save(earlier, later)
            health.turn()
            health.problem = None
            if earlier == since and later >= now:
                stop.wait(0.5)
            since, until = earlier, later


def traffic_between(start: int, end: int, opened: int) -> list[dict[str, Any]]:
    """Wire records in order of time. `opened` is when the demo first ran."""
    hours = range(start // HOUR - 1, end // HOUR + 1)  # A visit may run on into the next hour.
    records = [record for hour in hours for record in _begun_in(hour, opened) if start <= record["timestamp"] < end]
    return sorted(records, key=lambda record: record["timestamp"])


def _visits_in(hour: int, opened: int) -> int:
    """The day's peak is at the hour of the first start, so that there is something to watch."""
    days = (hour * HOUR - opened) / DAY
    rhythm = 1 + 0.55 * math.cos(2 * math.pi * days) + 0.15 * math.cos(4 * math.pi * days + 1.2)
    growth = math.exp(0.07 * min(max(days, -45), 0))
    weekend = 0.85 if (hour // 24 + 3) % 7 >= 5 else 1
    return round(_VISITS_AN_HOUR * rhythm * growth * weekend)


@lru_cache(maxsize=32)  # More than a turn asks for, so that the present hours stay.
def _begun_in(hour: int, opened: int) -> list[dict[str, Any]]:
    random, records = Random(hour), []
    for number in range(round(_visits_in(hour, opened) * random.uniform(0.92, 1.08))):
        first_hour = hour
        if random.random() < _RETURNING_SHARE:  # Most come back soon, and at their usual time of day.
            first_hour -= 24 * int(random.expovariate(1 / 9)) or random.randrange(2, 8)
            is_regular = random.random() < _REGULARS_SHARE
            number = 0 if is_regular else random.randrange(_visits_in(first_hour, opened) // 2 + 1)
        person = shop.new_person(Random(first_hour << 16 | number))
        person = person if number else person._replace(plan="pro")
        signed_in = {} if number % 2 else {"user_id": person.account}  # Half never sign out.
        for step, time in zip(islice(shop.visit(person, random), 60), _times(hour, random), strict=False):
            records.append(stamped(step | signed_in, person, time, random) | {"site": SITE})
    return records


def _times(hour: int, random: Random) -> Iterator[int]:
    time = hour * HOUR + random.randrange(HOUR)
    while True:
        yield time
        time += min(SECOND + round(random.expovariate(1 / 25) * SECOND), MINUTE)
