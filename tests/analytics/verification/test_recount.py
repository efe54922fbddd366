"""`verify` without Kafka: the same batches go to both projections."""

from random import Random

import pytest

from clickstream.analytics import verify
from clickstream.common import ClickstreamError
from clickstream.consumers.metrics.projection import MetricsProjection
from clickstream.consumers.store import Store
from support import on_both_databases, oracle
from support.archive import batch, write_archive
from support.pipeline import alter_counter, cli, cli_json, stored_counters

# Each case spans a change of the clocks.
CASES = [
    ("America/New_York", 1_793_512_800_000, {"count_bots": True}),
    ("Australia/Lord_Howe", 1_775_314_800_000, {"session_gap": "2h", "currency": "EUR"}),
    ("Asia/Kolkata", 1_775_314_800_000, {"exclude": [{"source": "app", "from": "2026-04-04T12:00"}]}),
]


def log_around(instant, count=1500):
    random = Random(instant)
    times = (instant + random.randrange(-30 * 60, 30 * 60) * oracle.MINUTE for _ in range(count))
    long_text = {"site": "\u00e9" * 300, "element": "x" + "\u20ac" * 300, "country": "de"}
    events = (oracle.random_event(random, time, 12, 60) | (long_text if time % 7 == 0 else {}) for time in times)
    return [oracle.signing_in(random, event) for event in events]


def count(settings, log):
    with Store(settings) as store:
        projection = MetricsProjection(settings, store)
        projection.apply(*batch(projection.positions(), log))


@pytest.mark.parametrize(("timezone", "instant", "more"), CASES)
@pytest.mark.slow
def test_it_follows_the_generations_settings_at_the_live_offsets(offline, timezone, instant, more):
    log = log_around(instant)
    count(offline.replace(timezone=timezone, **more), log[:1000])
    write_archive(offline.replace(ignored_referrers=["google.com"]), log)
    report = verify(offline)
    assert (report["ok"], report["differences"]) == (True, [])
    assert report["counters"] == sum(map(len, stored_counters(offline).values())) > 5000
    assert sum(report["offsets"].values()) == 1000


@on_both_databases
def test_one_altered_counter_fails_it(offline):
    log = log_around(CASES[0][1], 200)
    count(offline, log)
    write_archive(offline, log)
    key = min(key for key in stored_counters(offline) if (key[1], key[3]) == ("hour", "exit_page"))
    alter_counter(offline, "metrics", key, bounces=1)
    found = cli_json(offline, "verify", status=1)["differences"]
    assert [(row["grain"], row["value"], row["measure"], row["live"] - row["archive"]) for row in found] == [
        (grain, key[4], "bounces", 1) for grain in ("day", "hour")
    ]


def test_what_cannot_be_compared_is_no_pass(offline):
    log = log_around(CASES[0][1], 50)
    with pytest.raises(ClickstreamError, match="nothing has been counted"):
        verify(offline)
    count(offline, log)
    write_archive(offline, log[:40])
    assert "the archive is behind" in cli(offline, "verify", "--wait", "1ms", status=1).stderr
    write_archive(offline, log[40:])
    assert "All agree" in cli(offline, "verify").stdout
    assert "no day to compare" in cli(offline, "verify", "--from", "2030-01-01", status=1).stderr
