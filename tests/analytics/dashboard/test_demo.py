import threading
from collections import Counter, defaultdict
from functools import partial

from clickstream.admin.local import demo
from clickstream.analytics import explore, stats
from clickstream.common.times import DAY, HOUR
from clickstream.consumers.metrics.projection import MetricsProjection
from clickstream.consumers.store import Store
from clickstream.schemas import decode
from support.archive import batch, write_archive
from support.pipeline import read_topic

OPENED = 1_767_268_800_000


def test_the_traffic_has_a_daily_rhythm_and_people_who_come_back():
    records = demo.traffic_between(OPENED - 2 * DAY, OPENED, OPENED)
    hours, days = Counter(record["timestamp"] // HOUR for record in records), defaultdict(set)
    for record in records:
        days[(record["timestamp"] - OPENED) // DAY].add(record["anonymous_id"])
    assert 2 < max(hours.values()) / min(hours.values()) < 8
    assert 0.03 < len(days[-2] & days[-1]) / len(days[-2]) < 0.3
    orders = Counter(record["user_id"] for record in records if record["event_type"] == "purchase")
    assert max(orders.values()) > 1


def test_a_purchase_after_a_sign_in_is_credited_to_the_channel_that_brought_it(offline):
    records = demo.traffic_between(OPENED - 2 * DAY, OPENED, OPENED)
    write_archive(offline, records)
    with Store(offline) as store:
        MetricsProjection(offline, store).apply(*batch({}, records))
    live, queried = (query(offline, by="channel")["breakdown"] for query in (partial(stats, check_lag=False), explore))
    revenue = {row["value"]: row["revenue"] for row in live}
    assert revenue == {row["value"]: row["revenue"] for row in queried}
    # Three visits in ten are direct, and those are about as likely to buy as the rest.
    assert 0.15 < revenue["Direct"] / sum(revenue.values()) < 0.45
    entries = stats(offline, by="entry_page", limit=100, check_lag=False)["breakdown"]
    assert "/checkout" not in [row["value"] for row in entries]


def test_an_interrupted_start_and_a_pause_leave_no_gap_and_no_copy(settings, monkeypatch):
    class StopsAfter(threading.Event):
        def __init__(self, turns):
            super().__init__()
            self.turns = turns

        def is_set(self):
            self.turns -= 1
            return self.turns < 0

        def wait(self, timeout=None):
            pass

    settings.data_dir.mkdir(exist_ok=True)
    monkeypatch.setattr(demo, "_PAST", 3 * HOUR)
    monkeypatch.setattr(demo, "_CHUNK", HOUR)
    for now, turns in ((OPENED, 1), (OPENED + 2 * HOUR + 7, 5), (OPENED + 2 * HOUR + 7, 2)):
        monkeypatch.setattr(demo, "now_ms", lambda now=now: now)
        demo.send_demo_traffic(settings, StopsAfter(turns))
    expected = demo.traffic_between(OPENED - 3 * HOUR, OPENED + 2 * HOUR + 7, OPENED)
    sent = [decode(message.value()).event_id for message in read_topic(settings)]
    assert sorted(sent) == sorted(record["event_id"] for record in expected)
