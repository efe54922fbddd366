"""`dlq export`, mend, `dlq redrive --from-file`."""

import json
import threading
from pathlib import Path

import pytest

from clickstream.admin import work_app
from clickstream.admin.dead_letters import LetterFilter, export_letters, list_letters, redrive, redrive_file
from clickstream.admin.replay import replay_all
from clickstream.analytics import sql, stats, verify
from clickstream.common import ClickstreamError
from clickstream.consumers import App
from clickstream.schemas.wire import codec
from support import on_postgresql
from support.collector import post, start_collector
from support.pipeline import cli, cli_json, drain, drain_archive, read_topic, send_raw
from support.traffic import NOON

ALL, FILE = LetterFilter(), Path("letters.jsonl")
ADD = {"timestamp": NOON, "eventType": "cart.add", "source": "web"}


class Shop:
    """Two aggregates and a handler that need a `sku`, and one of each that needs nothing."""

    def __init__(self, settings):
        self.settings, self.app, self.shipped, self.seen = settings, App(), [], []
        for name in ("units", "twin"):
            self.app.aggregate("#", name=name)(lambda e: [(f"{e.source} {e.properties['sku']}", e.properties["n"])])
        self.app.aggregate("#", name="kinds")(lambda e: [(e.event_type, 1)])
        options = {"start": "beginning", "attempts": 1}
        self.app.handler("#", name="ship", **options)(lambda e, ctx: self.shipped.append(e.properties["sku"]))
        self.app.handler("#", name="see", **options)(lambda e, ctx: self.seen.append(e.event_id))

    def send(self, *events):
        send_raw(self.settings, [json.dumps(ADD | event).encode() for event in events])

    def work(self, *only):
        work_app(self.app, self.settings, threading.Event(), drain=True, only=only)
        if not only:
            drain(self.settings)
            drain_archive(self.settings)

    def sums(self, name):
        return {row["value"]: row["sum"] for row in stats(self.settings, by=name, check_lag=False)["breakdown"]}

    def numbers(self):
        totals = stats(self.settings, check_lag=False)["totals"]
        return [*map(self.sums, ("units", "twin", "kinds")), totals["events"], totals["duplicates"]]

    def resolved(self, **only):
        return [letter["resolved"] for letter in list_letters(self.settings, LetterFilter(**only))]

    def exported(self):
        return list(map(json.loads, export_letters(self.settings, ALL)))

    def check_a_replay_changes_nothing(self):
        before = self.numbers(), self.resolved()
        assert verify(self.settings, app=self.app)["ok"]
        assert replay_all(self.settings, threading.Event(), app=self.app)["ok"]
        assert (self.numbers(), self.resolved()) == before
        assert verify(self.settings, app=self.app)["ok"]


@pytest.fixture
def shop(settings):
    return Shop(settings)


def save(*rows):
    FILE.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return FILE


@on_postgresql
def test_a_mended_event_reaches_only_those_that_failed_and_survives_a_replay(settings, shop):
    shop.send({"eventId": "good", "sku": "a", "n": 101}, *[{"eventId": "bad", "n": 10}] * 2)
    shop.work()
    (letter,) = list_letters(settings, ALL)
    assert (len(letter["groups"]), letter["resolved"]) == (3, False)

    (row,) = shop.exported()
    save(row | {"sku": "a", "eventType": "cart.mended"})
    assert cli_json(settings, "dlq", "redrive", "--from-file", FILE)["ids"] == [letter["id"]]
    assert redrive_file(settings, FILE, ALL) == redrive(settings, ALL) == shop.exported() == []
    shop.work()
    assert shop.numbers() == [{"web a": 111}, {"web a": 111}, {"cart.add": 2}, 2, 1]
    assert (shop.shipped, shop.seen, shop.resolved()) == (["a", "a"], ["good", "bad"], [True])
    shop.check_a_replay_changes_nothing()


def test_one_group_gets_it_alone_and_a_second_failure_opens_the_same_letter(settings, shop):
    shop.send({"eventId": "bad"})
    shop.work("units", "twin", "ship")
    late = []
    shop.app.handler("#", name="late")(lambda e, ctx: late.append(e.event_id))
    shop.work("late")

    (row,) = shop.exported()
    redrive_file(settings, save(row | {"sku": "a"}), LetterFilter(group="units"))
    assert (shop.resolved(group="units"), shop.resolved()) == ([True], [False])
    shop.work("units")
    (letter,) = list_letters(settings, LetterFilter(group="units"))
    assert (letter["id"], letter["resolved"], "KeyError: 'n'" in letter["error"]) == (row["deadLetterId"], False, True)

    redrive_file(settings, save(row | {"sku": "a", "n": 7}), LetterFilter(group="units"))
    assert redrive(settings, LetterFilter(group="ship")) == [letter["id"]]
    shop.work()
    assert shop.numbers() == [{"web a": 7}, {}, {"cart.add": 1}, 1, 0]
    assert (late, [shop.resolved(group=name) for name in ("units", "twin", "ship")]) == ([], [[True], [False], [False]])
    shop.check_a_replay_changes_nothing()


def test_an_imported_copy_that_counted_still_counts_after_a_replay(settings, shop):
    shop.send({"sku": "a", "n": 101}, {"n": 10})
    shop.work("units")
    (row,) = shop.exported()
    cli(settings, "import", save(row | {"properties": {"sku": "a", "n": 10}}))
    shop.work("units")
    assert shop.sums("units") == {"web a": 111}
    replay_all(settings, threading.Event(), app=shop.app)
    assert shop.sums("units") == {"web a": 111}


def test_a_mended_record_that_nobody_could_read_goes_to_all_as_a_live_event(settings, shop):
    shop.send({"timestamp": "soon", "sku": "é", "n": 0.1}, {"timestamp": "later"})
    shop.work()
    first, untouched = shop.exported()
    rows = [first | {"timestamp": "2026-01-01 12:00"}, untouched]
    FILE.write_text(json.dumps(rows, indent=2, ensure_ascii=False), "utf-16")
    assert "have not been mended" in cli(settings, "dlq", "redrive", "--from-file", FILE).stderr
    shop.work()
    assert shop.numbers() == [{"web é": 0.1}, {"web é": 0.1}, {"cart.add": 1}, 1, 0]
    assert (shop.shipped, shop.resolved()) == (["é"], [True, False])
    shop.check_a_replay_changes_nothing()


def test_a_record_that_an_older_worker_could_not_read_goes_to_one_group(settings, shop, monkeypatch):
    def older_release(value):
        raise codec.UnreadableRecord("bad_json", "too new")

    shop.send({"sku": "a", "n": 1})
    with monkeypatch.context() as patch:
        patch.setattr(codec, "_read_json", older_release)
        patch.setattr("clickstream.schemas.wire.batch._JSON_STARTS", b"")
        shop.work()
        assert redrive(settings, LetterFilter(group="metrics")) == []
    for name in ("metrics", "ship"):
        redrive(settings, LetterFilter(group=name))
    shop.work()
    assert (shop.numbers(), shop.shipped, shop.seen) == ([{}, {}, {}, 1, 0], ["a"], [])
    assert sql(settings, "SELECT source FROM events") == [{"source": "web"}]
    assert verify(settings, app=shop.app)["ok"]


def test_a_faulty_line_is_named_and_nothing_is_sent(settings, shop):
    shop.send({"n": 1}, {"n": 2})
    shop.work("units")
    good, row = shop.exported()
    for line, cause in [
        (json.dumps(row)[:-1], "not valid JSON"),
        (json.dumps(row | {"userId": "bob"}), "userId must stay 'user-1'"),
        (json.dumps(row | {"timestamp": "01/02/2026"}), "'01/02/2026' is not a time"),
        (json.dumps(row | {"eventType": None, "event": "purchase"}), "not in our shape"),
        (json.dumps(row | {"title": "x" * 600_000}), "larger than"),
        (json.dumps(row | {"source": "dlq-redrive:twin:"}), "source cannot begin"),
        (json.dumps(row | {"deadLetterId": "9-9-9"}), "no dead letter has the id '9-9-9'"),
        (json.dumps(row | {"deadLetterId": None}), "has no deadLetterId"),
        (json.dumps(good | {"sku": "b"}), "line 1 is for the letter"),
    ]:
        FILE.write_text(f"{json.dumps(good | {'sku': 'a'})}\n{line}\n")
        with pytest.raises(ClickstreamError, match=f"Line 2: .*{cause}"):
            redrive_file(settings, FILE, ALL)
    assert "cannot be read" in cli(settings, "dlq", "redrive", "--from-file", "missing", status=1).stderr
    assert len(redrive_file(settings, save(good | {"sku": "a"}), ALL, dry_run=True)) == 1
    assert (len(read_topic(settings)), shop.resolved()) == (2, [False, False])


def test_an_order_that_the_collector_refused_twice_counts_once_when_mended(settings, spawn):
    order = {"eventType": "purchase", "revenue": 20, "order_id": "A7"}
    assert (
        len(post(start_collector(spawn, settings), [order | {"eventId": name} for name in "ab"]).body["rejected"]) == 2
    )
    rows = [json.loads(line) | {"userId": "ann"} for line in export_letters(settings, ALL)]
    assert len(redrive_file(settings, save(*rows), ALL)) == 2
    drain(settings)
    totals = stats(settings, check_lag=False)["totals"]
    assert (totals["revenue"], totals["duplicates"]) == (20, 1)
