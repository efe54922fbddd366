"""Figures that cannot span days say so, from the events alone: these settings know of no source."""

from datetime import timedelta

import pytest

from clickstream.analytics import explore, funnel, journey, retention, stats, verify
from support.cookieless import FIRST, count_and_archive, daily, two_sites

DAY = timedelta(days=1)


@pytest.fixture
def counted(settings):
    count_and_archive(settings, two_sites())
    return settings


def says_so(report):
    note = report.get("cookieless_note")
    assert [each for each in report["notes"] if "ookie" in each] == ([note] if note else [])
    return bool(note)


def test_notes_are_only_where_cookieless_visitors_meet_several_days(counted):
    for ask in (stats, explore, lambda settings, **asked: funnel(settings, ["page_view", "purchase"], **asked)):
        assert says_so(ask(counted))
        assert says_so(ask(counted, site="blog", start=FIRST, end=FIRST + 2 * DAY))
        assert not says_so(ask(counted, site="shop"))
        assert not says_so(ask(counted, site="blog", start=FIRST, end=FIRST + DAY))
        assert not says_so(ask(counted, site="blog", end=FIRST))
    assert not says_so(explore(counted, filters=["page=/old"]))
    assert says_so(journey(counted, daily(0, 1), start=FIRST, end=FIRST + DAY))
    assert says_so(journey(counted, "ann"))
    assert not says_so(journey(counted, "bob"))

    blog = stats(counted, site="blog", start=FIRST, every="day")
    assert [day["visitors"] for day in blog["series"]] == [3, 2]
    assert "cookieless_events" not in blog["totals"] | blog["series"][0]
    assert verify(counted)["ok"]

    # They can never be seen to return, so with them the blog's rate would be a third of Ann's.
    kept = retention(counted, site="blog", start=FIRST, every="day", periods=1)
    assert [[period["rate"] for period in cohort["periods"]] for cohort in kept["cohorts"]] == [[1, 1]]
    assert says_so(kept)
    assert "3 cookieless" in kept["cookieless_note"]
    nobody = retention(counted, site="blog", start=FIRST + DAY, every="day")
    assert (nobody["cohorts"], nobody["notes"]) == ([], [nobody["cookieless_note"]])
    assert not says_so(retention(counted, site="shop"))
    assert not says_so(retention(counted, site="blog", end=FIRST, every="day"))
