"""What a bridge would make of a topic's newest records."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from ...common.settings import Settings
from ...common.settings.bridges import bridge_name
from ...schemas import values
from ...schemas.rules import Fields
from ...schemas.wire.avro import encode_record
from ...schemas.wire.codec import decode
from ..runtime.sources import Source
from .choosing import refuse_own_topics, with_bridge
from .survey import Survey
from .translation import Translator

_SHOWN = 10
_OTHERWISE = {"eventId": "(the record's position)", "timestamp": "(the record's timestamp)"}


def preview_bridge(settings: Settings, topic: str, **options: Any) -> dict[str, Any]:
    """Report the events that a bridge would make of a topic's newest records. It sends and stores nothing.

    The result's `problem` says why the bridge would not start, if so. `options` are those of `work_bridge`.
    """
    settings, bridge = with_bridge(settings, topic, options)
    source = Source.named(settings, topic).settings(settings)
    refuse_own_topics(settings, source)
    with tempfile.TemporaryDirectory() as scratch:  # For the key that hashes addresses, which would else be kept.
        survey = Survey(bridge, Translator(settings.model_copy(update={"data_dir": Path(scratch)}), bridge, source))
        found = sorted(survey.look(source, widely=bridge.check), key=lambda each: each[0].timestamp()[1])
    outcomes = [outcome for _, outcome in found]
    events = [event for outcome in outcomes for event in outcome.events]
    refused = [(record, outcome.refusal) for record, outcome in found if outcome.refusal]
    mappings = Counter((each.layout, *each.columns.items()) for outcome in outcomes for each in outcome.readings)
    otherwise = _OTHERWISE | {"eventType": f"(always {bridge.event_type or 'page_view'})"}
    return {
        "topic": topic,
        "group": settings.group(bridge_name(topic)),
        "dry_run": True,
        "read": len(found),
        "events": len(events),
        "skipped": sum(bool(outcome.skipped) and not outcome.events for outcome in outcomes),
        "refused": len(refused),
        "skipped_because": dict(Counter(reason for outcome in outcomes for reason in outcome.skipped)),
        "event_types": dict(Counter(event["event_type"] for event in events).most_common()),
        "revenue": _revenue(events, settings.currency),
        "mappings": [
            {"layout": layout, "events": count, "fields": otherwise | dict(columns)}
            for (layout, *columns), count in mappings.most_common()
        ],
        "newest": [
            decode(encode_record(event)).model_dump(mode="json", by_alias=True, exclude_none=True)
            for event in events[-_SHOWN:]
        ],
        "refusals": [
            {"partition": record.partition(), "offset": record.offset(), "reason": error.reason, "error": str(error)}
            for record, error in refused[-_SHOWN:]
        ],
        "warnings": survey.warnings(),
        "problem": survey.problem(is_new=True),
    }


def _revenue(events: list[Fields], currency: str) -> list[dict[str, Any]]:
    """By event type, which shows a total that is also on the steps before a sale."""
    counts, units = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for event in events:
        if event.get("revenue") is not None:
            counts[key := (event["event_type"], (event.get("currency") or currency).upper())] += 1
            units[key] += event["revenue"]
    return [
        {"event_type": key[0], "events": count, "revenue": float(values.revenue_amount(units[key])), "currency": key[1]}
        for key, count in counts.most_common()
    ]
