"""Windowed aggregates and `TryAgainLater` on Kafka: the manual's examples, replays and outages."""

import re
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import polars as pl
import pytest

from clickstream.admin import work_app
from clickstream.admin.doctor import doctor
from clickstream.admin.groups import troubles
from clickstream.admin.replay import prune, replay, revert
from clickstream.analytics import stats, verify
from clickstream.common import ClickstreamError
from clickstream.common.times import now_ms
from clickstream.consumers import App, TryAgainLater
from clickstream.consumers.store import Store
from clickstream.consumers.store.counter_piles import add_counters
from clickstream.consumers.store.counters import NUMBERS, TYPES, all_counters
from clickstream.consumers.store.generations import current_generation
from clickstream.producers import ClickProducer
from clickstream.schemas import ClickEvent
from support import ROOT, on_postgresql, oracle, wait_for
from support.collector import request
from support.pipeline import cli, cli_json, drain, drain_archive, expire, read_topic, send, send_raw

PAGE = (ROOT / "docs/aggregates.md").read_text()


def write_examples():
    for name, code in re.findall(r"```python\n# (\w+\.py).*?\n(.*?)```", PAGE, re.DOTALL):
        with Path(name).open("a") as file:
            file.write(code)
    Path("catalog.py").write_text("def category_of(sku):\n    return 'kitchen'\n")


def test_the_manuals_unit_tests_pass():
    write_examples()
    code = "import test_shop; test_shop.test_trending(); test_shop.test_the_catalog_is_down()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_manuals_commands_give_its_table(settings):
    write_examples()
    first = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(minutes=3)
    views = [(0, "ann", "mug", 120), (0, "ann", "mug", 80), (0, "bob", "mug", 420), (0, "bob", "tea", 95)]
    with ClickProducer(settings) as producer:
        for minute, user, sku, ms in [*views, (1, "ann", "tea", 100), (1, "cy", "tea", 110)]:
            fields = {"timestamp": first + timedelta(minutes=minute), "properties": {"sku": sku, "load_ms": ms}}
            producer.send(ClickEvent(user_id=user, event_type="product.view", **fields))
        producer.send(ClickEvent(user_id="ann", event_type="search", properties={"index": "all", "ms": 0.004}))
    work, show, rebuild = (line.split() for line in re.findall(r"^clickstream (.*)", PAGE, re.MULTILINE))
    cli(settings, *work)
    cli(settings, *rebuild)
    shown = [
        line.split()[1:] for line in cli(settings, *show).stdout.splitlines() if re.match(r" *(minute|\d+-)", line)
    ]
    assert shown == [line.split()[1:] for line in re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1].splitlines()]
    assert re.search(r"all +1( +0\.004){4}", cli(settings, "stats", "--by", "latency").stdout)


def spending(before=lambda: None, **options):
    app = App()

    @app.aggregate("#", **options)
    def spent(event):
        before()
        yield event.country, event.revenue or 0
        yield event.country, len(event.event_id)

    return app


def rows(settings, every):
    return stats(settings, by="spent", every=every, check_lag=False)["breakdown_series"]


@on_postgresql
def test_options_change_by_a_replay_and_the_numbers_outlast_pruning_and_agree_with_the_archive(settings):
    random, stop, now = Random(1), threading.Event(), now_ms()
    settings = settings.replace(worker={"minute_retention": "2d"})
    log = [oracle.random_event(random, now - random.randrange(96 * oracle.HOUR)) for _ in range(900)]
    send(settings, log + log[:50])
    drain(settings)
    drain_archive(settings)
    work_app(spending(), settings, stop, drain=True)
    plain, yesterday = rows(settings, "hour"), datetime.now(UTC) - timedelta(days=1)

    outages = [1, 2, 300]

    def lookup(calls=iter(range(10**9))):  # noqa: B008
        if outages and next(calls) >= outages[0]:
            raise TryAgainLater(f"down at call {outages.pop(0)}")

    app = spending(lookup, every="minute", users=True, percentiles=[50, 99])
    asked = {"group": "spent", "app": app}
    with pytest.raises(ClickstreamError, match=r"keep sums alone, so every=.* needs a replay without --from"):
        replay(settings, stop, start=yesterday, **asked)
    expire(settings)  # So it waits while it reads the archive.
    replay(settings, stop, **asked)
    assert not outages and not troubles(settings) and verify(settings, app=app)["ok"]
    whole = {every: rows(settings, every) for every in ("minute", "hour", "day")}
    assert 200 < len(whole["minute"]) < 500 and sum(row["events"] for row in whole["day"]) == sum(
        row["events"] for row in plain
    )

    revert(settings, stop, **asked)
    assert rows(settings, "hour") == plain
    revert(settings, stop, **asked)
    replay(settings, stop, start=yesterday, **asked)
    assert {every: rows(settings, every) for every in whole} == whole
    prune(settings.replace(worker={"minute_retention": "1d"}), yesterday, stop)
    assert rows(settings, "day") == whole["day"] and verify(settings, app=app)["ok"]
    left = rows(settings, "minute")
    assert 100 < len(left) < 250 and left == whole["minute"][-len(left) :]

    with Store(settings) as store, store.transaction() as connection:
        generation = current_generation(connection, settings.group("spent")).id
        stored = pl.concat(all_counters(connection, generation), how="diagonal")
        wrong = stored.filter(dimension=NUMBERS, grain="minute")[:1].with_columns(max=1e9).cast(TYPES)
        add_counters(connection, generation, wrong)
    differences = verify(settings, app=app)["aggregates"]["spent"]["differences"]
    assert [row["measure"] for row in differences] == ["events", "max"]


def test_an_aggregate_waits_for_its_lookup_and_says_why_while_the_others_go_on(settings, caplog):
    is_back, stop = threading.Event(), threading.Event()

    def lookup(event):
        if event.user_id == "u7" and not is_back.is_set():
            raise TryAgainLater("The catalog is down.")
        return [("all", 1)]

    app = App()
    app.aggregate("#", name="patient", users=True)(lookup)
    app.aggregate("#", name="other")(lambda event: [("all", 1)])
    with ClickProducer(settings) as producer:
        for n in range(2000):
            producer.send(ClickEvent(user_id=f"u{n % 500}", timestamp=datetime(2026, 1, 1, tzinfo=UTC)))
    for partition in range(4):
        send_raw(settings, [b"no event"], partition=partition)

    def counted(name):
        return [(row["sum"], row.get("users")) for row in stats(settings, by=name, check_lag=False)["breakdown"]]

    draining = threading.Thread(target=work_app, args=(app, settings, stop), kwargs={"drain": True}, daemon=True)
    with caplog.at_level("INFO"):
        draining.start()
        try:
            said = r"patient is waiting, and skips nothing\. \w+\.py, line \d+: The catalog is down\."
            wait_for(lambda: len(re.findall(said, caplog.text)) >= 3)
            wait_for(lambda: counted("other") == [(2000, None)])
            worker = type("Worker", (), {"url": re.search(r"http://\S+", caplog.text)[0]})
            assert re.search(said, request(worker, "GET", "/health/ready").body.decode())
            assert any(re.search(said, found.detail) for found in doctor(settings))
            assert re.search(said, cli(settings, "groups", "describe", "patient").stdout)
            report = stats(settings, by="patient")
            *_, trouble, of_totals, its_own = report["notes"]
            assert re.match(said, trouble) and of_totals.startswith("The workers of the totals are 2,004 record(s)")
            assert its_own.startswith(f"patient is {report['lag']:,} record(s) behind")
            assert draining.is_alive()
            is_back.set()
            draining.join(60)
        finally:
            stop.set()
    assert counted("patient") == [(2000, 500)]
    assert troubles(settings) == []
    assert [letter["reasons"] for letter in cli_json(settings, "dlq", "list")] == [["unknown_format"]] * 4
    assert len(read_topic(settings, settings.dead_letter_topic)) == 8  # Once for each group, however often it tried.
