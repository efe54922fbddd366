from datetime import datetime

import pytest

from clickstream.analytics import stats
from clickstream.common import ClickstreamError
from clickstream.consumers.metrics.projection import MetricsProjection
from clickstream.consumers.store import Store
from support.pipeline import apply, cli, cli_json, drain, send


def event(time, user="a", **fields):
    instant = int(datetime.fromisoformat(f"2026-{time}Z").timestamp()) * 1000
    plain = {"event_id": time, "user_id": user, "timestamp": instant, "partition": 0, "site": "shop"}
    return plain | {"event_type": "page_view", "url": "/"} | fields


def count(settings, *events):
    with Store(settings) as store:
        apply(MetricsProjection(settings, store), events)


def ask(settings, start=None, end=None, **query):
    start, end = (text and datetime.fromisoformat(f"2026-{text}") for text in (start, end))
    return stats(settings, start=start, end=end, check_lag=False, **query)


@pytest.fixture
def counted(offline):
    count(
        offline,
        event("01-01T10:00"),
        event("01-01T10:05", url="/buy", event_type="purchase", revenue=199_900),
        event("01-01T11:30", "b", site="blog", revenue=50_000, currency="EUR"),
        event("01-02T09:00"),
    )
    return offline


def test_a_new_store_has_zeros(offline):
    report = ask(offline, every="day", by="page")
    assert (set(report["totals"].values()), report["series"], report["breakdown"]) == ({0}, [], [])


def test_with_no_range_it_is_everything(counted):
    report = ask(counted)
    assert report["totals"] == {
        **{"events": 4, "page_views": 3, "visitors": 3, "sessions": 3, "bounces": 2},
        **{"duration_seconds": 300, "revenue": 19.99, "duplicates": 0, "bot_events": 0},
    }
    assert report["notes"] == [
        "Visitors are those of each day that the range touches, added up.",
        "Revenue is in USD, and leaves out 1 event(s) in other currencies.",
    ]


@pytest.mark.parametrize(
    ("start", "end", "events", "visitors"),
    [
        ("01-01T10:00", "01-01T10:05", 1, 2),
        ("01-01T10:05", "01-01T10:06", 1, 1),
        ("01-01T10:00", "01-01T11:00", 2, 1),
        ("01-01", "01-02", 3, 2),
        ("01-02", None, 1, 1),
        ("01-01T12:00+02:00", "01-01T13:00+02:00", 2, 1),
    ],
)
def test_from_is_inclusive_and_to_exclusive(counted, start, end, events, visitors):
    totals = ask(counted, start, end)["totals"]
    assert (totals["events"], totals["visitors"]) == (events, visitors)


def test_it_says_when_a_sessions_revenue_lies_across_the_end_of_the_range(offline):
    count(offline, event("01-01T23:55"), event("01-02T00:05", revenue=70_000))
    cut, whole = ask(offline, "01-01", "01-02", by="channel"), ask(offline, by="channel")
    assert (cut["totals"]["revenue"], cut["breakdown"][0]["revenue"]) == (0, 7)
    assert ["the total differs" in " ".join(report["notes"]) for report in (cut, whole)] == [True, False]


def test_a_breakdown_widens_to_hours_and_says_so(counted):
    report = ask(counted, "01-01T10:03", "01-01T10:04", by="page")
    assert (report["from"], report["to"]) == ("2026-01-01T10:00:00+00:00", "2026-01-01T11:00:00+00:00")
    assert "The range was widened to whole hours." in report["notes"]
    assert report["breakdown"] == [
        {"value": "/", "events": 1, "page_views": 1, "revenue": 0},
        {"value": "/buy", "events": 1, "page_views": 0, "revenue": 19.99},
    ]
    assert len(ask(counted, by="page", limit=1)["breakdown"]) == 1


def test_one_site(counted):
    assert ask(counted, site="blog")["totals"]["events"] == 1
    assert "No event has the site 'blgo'. Did you mean 'blog'?" in ask(counted, site="blgo")["notes"]


def test_a_repeated_hour_is_two_buckets(offline):
    settings = offline.replace(timezone="America/New_York")
    count(settings, event("11-01T05:30"), event("11-01T06:30"))
    starts = [row["start"] for row in ask(settings, every="hour")["series"]]
    assert starts == ["2026-11-01T01:00:00-04:00", "2026-11-01T01:00:00-05:00"]


def test_a_value_that_no_session_has_any_longer_is_left_out(offline):
    count(offline, event("01-01T10:00", url="/first"))
    count(offline, event("01-01T10:01", url="/last"))
    assert [row["value"] for row in ask(offline, by="exit_page")["breakdown"]] == ["/last"]


def test_wrong_questions_are_named(offline):
    with pytest.raises(ClickstreamError, match="--from must be before --to"):
        ask(offline, "01-02", "01-01")
    assert "Did you mean 'page'?" in cli(offline, "stats", "--by", "pgae", status=2).stderr
    assert "'soon' is not a time" in cli(offline, "stats", "--from", "soon", status=2).stderr


def test_visitors_text_does_not_act_on_the_terminal(offline):
    count(offline, event("01-01T10:00", url="/\x1b[2J[bold]x", element="\x1b[2J[bold]x"))
    assert "/%1B[2J[bold]x" in cli(offline, "stats", "--by", "page").stdout
    assert r"\x1b[2J[bold]x" in cli(offline, "stats", "--by", "element").stdout


def test_it_says_when_the_workers_are_behind(settings):
    send(settings, [event("01-01T10:00"), event("01-01T10:01")])
    report = cli_json(settings, "stats")
    assert report["lag"] == 2
    assert "2 record(s) behind" in report["notes"][-1]
    drain(settings)
    assert stats(settings)["lag"] == 0


def test_a_breakdown_is_ranked_by_the_measure_that_is_asked_for(counted):
    firsts = [ask(counted, by="page", limit=1, sort=sort)["breakdown"][0]["value"] for sort in (None, "revenue")]
    assert firsts == ["/", "/buy"]
    with pytest.raises(ClickstreamError, match="Choose from: events, page_views, revenue"):
        ask(counted, by="page", sort="sessions")
    with pytest.raises(ClickstreamError, match="sort ranks a breakdown"):
        ask(counted, sort="revenue")
