import pytest

from clickstream.admin import preview_bridge
from clickstream.common import ClickstreamError
from support.bridging import produce
from support.pipeline import cli

STEPS = [
    {"user_id": "ann", "event": "page_view"},
    {"user_id": "ann", "event": "checkout_started", "order": {"total": 20}},
    {"user_id": "bob", "event": "checkout_started", "order": {"total": 0.1}},
    {"user_id": "ann", "event": "purchase", "order": {"total": 20}, "currency": "eur"},
]


def test_a_dry_run_shows_which_event_types_have_revenue(settings, topic):
    produce(settings, topic, STEPS)
    assert preview_bridge(settings, topic)["revenue"] == [
        {"event_type": "checkout_started", "events": 2, "revenue": 20.1, "currency": "USD"},
        {"event_type": "purchase", "events": 1, "revenue": 20, "currency": "EUR"},
    ]
    lines = cli(settings, "bridge", topic, "--dry-run").stdout.splitlines()
    assert ["checkout_started", "2", "20.10", "USD"] in map(str.split, lines)


def test_a_guess_at_revenue_that_several_event_types_have_is_doubted(settings, topic):
    def doubts(**options):
        return [each for each in preview_bridge(settings, topic, **options)["warnings"] if "revenue" in each]

    produce(settings, topic, STEPS[:3])
    assert doubts() == []
    produce(settings, topic, STEPS[3:])
    assert doubts()[0].startswith("order.total counts as revenue in each of: checkout_started, purchase.")
    assert doubts(map={"revenue": "order.total"}) == doubts(map={"revenue": ""}) == []


def test_a_missing_topic_is_not_said_to_be_ours_to_make(settings):
    with pytest.raises(ClickstreamError, match="has no topic 'missing'") as raised:
        preview_bridge(settings, "missing")
    assert "topics apply" not in str(raised.value)
