"""From a draft to a Kafka record: an event if it passes the collector's rules, and else a dead letter."""

import json
import os
from itertools import count
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from ...common.settings import Settings
from ...schemas import values
from ...schemas.privacy import Privacy
from ...schemas.redaction import redactor_of
from ...schemas.rules import TEXTS, Fields, InvalidEvent, Rules, check_size, corrected_time
from ...schemas.wire.addressing import check_unaddressed
from ...schemas.wire.avro import FIELD_NAMES
from ...schemas.wire.envelope import NO_PARTITION, Envelope
from ...schemas.wire.records import KafkaRecord, kafka_record
from ..violations import Gate
from .countries import Countries
from .drafts import Draft
from .sources import Source


class RequestFacts(NamedTuple):
    """What the request says of all its events."""

    protocol: str
    received_at: int
    user_agent: str | None
    country: str | None


def as_completed(draft: Draft, record: Fields) -> Draft:
    """With what the write key and the request have added, so that a redrive sends the very event that was blocked."""
    return draft | {name: record.get(name) for name in TEXTS}


class RecordMaker:
    def __init__(self, settings: Settings, countries: Countries, gate: Gate | None = None) -> None:
        self._gate = gate
        self._settings, self._countries, self._privacy = settings, countries, Privacy(settings.collector.deny)
        self._ids = map(f"{os.urandom(10).hex()}-{{}}".format, count())
        zone, self.redactor = settings.zone, redactor_of(settings.redact)
        self.rules = Rules(
            read_time=lambda value: values.instant(value, zone),
            corrects_clocks=True,
            keeps_unreadable_revenue=True,
            deduplicates_orders=True,
            privacy=self._privacy,
            redactor=self.redactor or None,
        )

    def event(self, draft: Draft, source: Source | None, request: RequestFacts) -> tuple[KafkaRecord, bool]:
        """The record, and whether its amount is missing or could not be read. Raises `InvalidEvent`.

        What the write key says goes before the draft, and that before the request.
        """
        if fault := draft.get("fault"):
            raise InvalidEvent(fault)
        defaults: Draft = {"source": request.protocol}
        if draft.get("is_direct"):
            defaults["user_agent"], defaults["country"] = request.user_agent or None, request.country
        if draft.get("ip") and (country := self._countries.of_address(draft["ip"])):
            defaults["country"] = country
        given = draft | source.fields if source else draft.copy()
        given["received_at"] = request.received_at
        fields = self.rules.complete(given, defaults)
        check_unaddressed(fields["source"])
        if "event_id" not in fields:
            fields["event_id"] = next(self._ids)
        record = kafka_record(fields)
        if 2 * len(record.value or b"") > values.MAX_EVENT_BYTES:  # No text counts more than twice.
            check_size(fields)
        if self._gate:
            self._gate.admit(fields)
        return record, "revenue" not in fields and ("is_payment" in draft or draft.get("revenue") not in (None, ""))

    def dead_letter(self, draft: Draft, source: Source | None, request: RequestFacts, error: str) -> KafkaRecord:
        """It holds what the adapter made of the event, as JSON that `dlq export` can offer for import."""
        given = {name: value for name, value in draft.items() if value not in (None, "", {})}
        fields = given.get("others", {}) | {wire: given[name] for wire, name in FIELD_NAMES.items() if name in given}
        fields["timestamp"] = corrected_time(given | {"received_at": request.received_at}, self.rules)
        if source:
            fields["site"] = source.fields["site"]
        if "unparsed" in draft:
            fields["unparsed"] = self._privacy.raw(draft["unparsed"])
        value = json.dumps(values.json_value(fields, self._privacy, cut=True), ensure_ascii=False).encode()
        value = self.redactor.data(value)
        number, settings = xxh3_64_intdigest(value + next(self._ids).encode()) >> 8, self._settings
        where = settings.topic.name, settings.topic.epoch, NO_PARTITION, number
        envelope = Envelope([], "invalid_event", error, "collector", *where, request.received_at, 1)
        return KafkaRecord(settings.dead_letter_topic, None, value, envelope.sealed())
