"""A value is found as a page or a person would spell it, and one that is not there is named."""

import pytest

from clickstream.analytics import explore, funnel, journey
from clickstream.analytics.queries.values import values
from clickstream.common.times import from_ms
from support.people import START


@pytest.fixture
def shop(archived):
    return archived(
        {"country": "DE", "title": "Tea ", "properties": '{"plan": "pro"}', "url": "https://shop.example/100%25_a"},
        {"country": "DE", "title": "Tea", "url": "https://shop.example/100xya"},
        {"country": "DE", "title": "Tea", "event_type": "identify", "properties": '{"tier": 1}'},
        {"country": "GB", "user_id": "bob", "title": "Mug", "referrer": "https://www.google.com/"},
    )


def test_spellings(shop):
    for text, events in {
        "country=Germany": 3,
        "Country=de": 3,
        "first.country!=united kingdom": 3,
        "country~kingdom": 1,
        "channel=organic search": 1,
        "title=Tea ": 1,
        "title= Mug ": 1,
    }.items():
        report = explore(shop, filters=[text])
        assert (report["totals"]["events"], report["notes"]) == (events, []), text
    assert len(journey(shop, " bob ")["sessions"]) == 1
    assert funnel(shop, ["/100%25_*", "/100%25_*"])["steps"][1]["users"] == 0


def test_what_no_event_has_is_named(shop):
    for text, (events, hint) in {
        "country!=Germny": (4, "Did you mean 'Germany'?"),
        "country!=France": (4, "has the country 'France'."),
        "properties.plna!=pro": (4, "Did you mean 'properties.plan'?"),
        "traits.teir~1": (0, "Did you mean 'traits.tier'?"),
        "title=mug": (0, "Did you mean 'Mug'?"),
    }.items():
        report = explore(shop, filters=[text])
        assert report["totals"]["events"] == events
        assert report["notes"][-1].endswith(hint)
    assert report["notes"][0] == "No event matches in this period with 'title=mug'."
    assert explore(shop, by="properties.pln")["notes"][0].endswith("Did you mean 'properties.plan'?")
    (note,) = explore(shop, filters=["country=DE"], end=from_ms(START))["notes"]
    assert note.startswith("No event matches in this period. The archive runs from 2025-10-01")
    assert journey(shop, "bob", filters=["title=Tea"])["notes"] == ["No event matches in this period with 'title=Tea'."]


def test_suggestions(shop):
    def suggested(name, search=""):
        return [(each["value"], each["label"]) for each in values(shop, name, search=search)["values"]]

    assert suggested("country") == [("DE", "Germany"), ("GB", "United Kingdom")]
    assert suggested("country", "germ") == [("DE", "Germany")]
    assert suggested("title", "te") == [("Tea", "Tea"), ("Tea ", "Tea ")]
    assert suggested("properties", "PL") == [("plan", "plan")]
    assert suggested("traits") == [("tier", "tier")]
