import json
import threading
from collections import Counter
from decimal import Decimal
from pathlib import Path
from random import Random

import polars as pl
import pytest

from clickstream.admin import work_app
from clickstream.analytics import stats
from clickstream.consumers import App
from clickstream.consumers.testing import TestKit
from clickstream.schemas import ClickEvent
from support import on_both_databases, oracle, wait_for
from support.pipeline import cli, cli_json, send, send_raw
from support.traffic import NOON

MODULE = """
from clickstream.consumers import App
app = App()

@app.aggregate("click", "purchase")
def spent(event):
    yield {pair}
"""


def event(**properties):
    return ClickEvent(user_id="a", event_type="cart.add", properties=properties)


@pytest.mark.slow
def test_a_sum_beyond_64_bits_is_exact():
    app = App()

    @app.aggregate("cart.*", frame=True)
    def units(events):
        return pl.DataFrame({"row": pl.repeat(events["row"][0], 10**7, eager=True), "value": "all", "number": 1e12})

    with TestKit(app) as kit:
        assert kit.run([event()]).sums("units") == {"all": 10**19}


def test_sums_are_exact_and_a_failing_event_adds_nothing():
    app = App()

    @app.aggregate("cart.*")
    def units(event):
        yield "all", 1
        yield event.properties.get("sku"), event.properties["n"]

    twice = event(sku="a", n=0.1)
    good = [twice, twice, event(sku="a", n=0.2), event(sku=7, n=-2), event(n=Decimal("1e-9"))]
    bad = [event(sku="a"), event(n="1"), event(n=1e13), event(sku=[1], n=1)]
    with TestKit(app) as kit:
        kit.run([*good, *bad, ClickEvent(user_id="a"), event(sku="a", n=0).model_copy(update={"origin": "import"})])
        assert kit.sums("units") == {"all": 5, "a": 0.3, "7": -2, "(none)": 1e-9}
        assert [letter.event.event_id for letter in kit.dead_letters] == [found.event_id for found in bad]
        assert "KeyError: 'n'" in kit.dead_letters[0].error


def test_a_frame_aggregate_dead_letters_only_the_events_that_it_fails_on(settings):
    app = App()

    @app.aggregate("#", frame=True)
    def units(events):
        assert events.schema["timestamp"] == pl.Datetime("ms", "UTC")
        number = pl.col("properties").str.json_path_match("$.n").cast(pl.Float64)
        return events.filter(pl.col("user_id") != "b").with_columns(value="user_id", number=number)

    numbers = [0.1, "many", 0.2, None, -1.5]
    values = [{"timestamp": NOON, "userId": user, "n": number} for number in numbers for user in "ab"]
    send_raw(settings, [json.dumps(value).encode() for value in values])
    work_app(app, settings, threading.Event(), drain=True)
    assert stats(settings, by="units")["breakdown"] == [{"value": "a", "events": 3, "sum": -1.2}]
    assert [letter["offset"] for letter in cli_json(settings, "dlq", "list")] == [2, 6]


def expected(log, pair):
    """Each hour's events and sum for each value. These events' duplicates are exact copies."""
    events, sums = Counter(), Counter()
    for found in {(e["site"], e["user_id"], e["event_id"]): e for e in log}.values():
        if found["event_type"] in ("click", "purchase") and found["user_agent"] != oracle.GOOGLEBOT:
            value, number = pair(found)
            events[found["timestamp"] // oracle.HOUR, value or "(none)"] += 1
            sums[found["timestamp"] // oracle.HOUR, value or "(none)"] += number
    return [(value, events[hour, value], float(sums[hour, value])) for hour, value in sorted(events)]


def served(settings):
    rows = stats(settings, by="spent", every="hour", check_lag=False)["breakdown_series"]
    return [(row["value"], row["events"], row["sum"]) for row in rows]


@on_both_databases
def test_changed_code_is_replayed_and_a_worker_with_the_old_code_stands_back(settings, spawn):
    random = Random(2)
    log = [oracle.random_event(random, NOON + random.randrange(5 * oracle.HOUR)) for _ in range(1500)]
    log += random.sample(log, 100)
    send(settings, log[:1000])
    Path("shop.py").write_text(MODULE.format(pair="event.country, 1"))
    cli(settings, "work", "shop:app", "--drain")
    assert served(settings) == expected(log[:1000], lambda e: (e["country"], 1))
    old = spawn(settings, "work", "shop:app")
    wait_for(lambda: "Reading partitions" in old.log())

    Path("shop.py").write_text(MODULE.format(pair="event.source, event.revenue or 0"))
    assert "--app" in cli(settings, "replay", "spent", status=1).stderr
    cli(settings, "replay", "spent", "--app", "shop:app")
    send(settings, log[1000:])
    wait_for(lambda: "until it is restarted" in old.log())
    old.terminate()
    cli(settings, "work", "shop:app", "--drain")
    assert served(settings) == expected(log, lambda e: (e["source"], Decimal(e["revenue"] or 0) / 10_000))
    assert "app" in cli(settings, "stats", "--by", "spent", "--every", "day").stdout
    assert "Did you mean 'spent'" in cli(settings, "stats", "--by", "spend", status=2).stderr


def test_after_a_fix_a_redriven_event_counts_once(settings):
    send_raw(settings, [json.dumps({"timestamp": NOON, "eventType": "click"}).encode()])
    Path("shop.py").write_text(MODULE.format(pair="'all', 1 / 0"))
    cli(settings, "work", "shop:app", "--drain")
    (letter,) = cli_json(settings, "dlq", "list")
    assert (letter["reason"], letter["error"]) == (
        "aggregate_failed",
        "shop.py, line 7: ZeroDivisionError: division by zero",
    )
    Path("shop.py").write_text(MODULE.format(pair="'all', 5"))
    cli(settings, "dlq", "redrive")
    cli(settings, "dlq", "redrive")
    cli(settings, "work", "shop:app", "--drain")
    assert served(settings) == [("all", 1, 5)]


def test_an_aggregate_that_always_raises_is_stopped(settings):
    send_raw(settings, [json.dumps({"timestamp": NOON, "eventType": "click"}).encode()] * 1200)
    Path("shop.py").write_text(MODULE.format(pair="'all', 1 / 0"))
    assert "--allow-dead-letters" in cli(settings, "work", "shop:app", "--drain", status=1).stderr
    assert cli_json(settings, "dlq", "list") == []
