"""From another topic's records to events, by the importer's mapping and the event's rules."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from confluent_kafka import Message

from ...common.errors import ClickstreamError, Unavailable
from ...common.settings import Settings
from ...common.settings.bridges import BridgeMapping, bridge_name
from ...common.text import repair
from ...producers.importer import ImportOptions, mapping
from ...producers.importer.convert import Converter
from ...producers.importer.json_rows import ENVELOPES
from ...producers.importer.layouts import NONE, layout_named
from ...producers.importer.layouts.layout import LogLayout, Names
from ...producers.importer.logs.records import RequestReader
from ...producers.importer.logs.requests import VIEW_COLUMNS, cells_of, skipped
from ...producers.importer.table import SkippedRow, nested_columns
from ...producers.importer.visitors import Visitors
from ...producers.violations import Gate
from ...schemas import values
from ...schemas.plan.violations import Violation
from ...schemas.privacy import Privacy
from ...schemas.redaction import redactor_of
from ...schemas.redaction.records import redact_error
from ...schemas.rules import Fields, InvalidEvent
from ...schemas.wire.codec import UnreadableRecord
from ...schemas.wire.records import headers_of
from .payloads import Payloads, text_of
from .shapes import CACHED, Shape, Shapes

TOMBSTONE = "a tombstone"

_KEY, _TIMESTAMP, _HEADER = "kafka.key", "kafka.timestamp", "kafka.headers."
_LOG_ROLES = {
    "userId": ("forwarded", "address", "agent"),
    "timestamp": ("time",),
    "url": ("host", "target", "request", "path", "query"),
    "referrer": ("referrer",),
    "userAgent": ("agent",),
    "country": ("country",),
}
_FAULTS = (ValueError, ArithmeticError, RecursionError, ClickstreamError)

Place = tuple[int, int, int]
"""A record's partition, offset and timestamp."""


class Reading(NamedTuple):
    """How all the records of one shape become events."""

    converter: Converter
    requests: RequestReader | None
    layout: str | None
    columns: dict[str, str]
    """Where each field comes from, for people."""


class Outcome(NamedTuple):
    """What came of a record. Most give one event, and one that holds a batch gives all of its events or none."""

    events: Sequence[Fields] = ()
    readings: Sequence[Reading] = ()
    """That of each event."""
    skipped: Sequence[str] = ()
    """Why it, or each such part of it, is no event and no fault either."""
    refusal: UnreadableRecord | None = None
    violations: Sequence[Violation] = ()
    """Those of its events, where the tracking plan is why it is refused."""


class Translator:
    """A record gives the same events whenever it is read, and whatever was read before it."""

    def __init__(self, settings: Settings, bridge: BridgeMapping, source: Settings) -> None:
        """`source` has the settings that read the topic."""
        self._settings, self._topic, self.payloads = settings, source.topic.name, Payloads(source)
        self._options = ImportOptions(site=bridge.site, host=bridge.host, dates=bridge.dates, decimal=bridge.decimal)
        self.gate = Gate.of(settings)
        self.chosen = mapping.field_names(bridge.map)
        self.matched: set[str] = set()
        """The fields of `chosen` for which some record has had a value."""
        self._shapes = Shapes(self.chosen, layout_named(bridge.layout) if bridge.layout else None)
        self._readings = lru_cache(CACHED)(self._reading)
        parts = (part for name in self.chosen.values() for part in mapping.parts_of(name))
        self._of_kafka = [part for part in parts if part in (_KEY, _TIMESTAMP) or part.startswith(_HEADER)]
        self._visitors, self._privacy = _SharedVisitors(settings), Privacy(settings.collector.deny)
        self._defaults = {"source": bridge_name(self._topic), "event_type": repair(bridge.event_type or "page_view")}

    def translate(self, record: Message, place: Place | None = None, document: Any = None) -> Outcome:
        """Only here is a record refused. A dead letter has the `place` of its original, and may have been mended."""
        if (value := record.value()) is None:
            return Outcome(skipped=[TOMBSTONE])
        partition, offset, sent_at = place or (record.partition(), record.offset(), record.timestamp()[1])
        # With the timestamp, the id is new even where Kafka has given the offset to another record.
        position = f"{self._topic}-{partition}-{offset}-{sent_at}"
        try:
            document = self.payloads.read(value) if document is None else document
            return self._by_plan(self._outcome(document, record, position, sent_at))
        except UnreadableRecord as error:
            refusal = error.with_traceback(None)
        except Unavailable:
            raise
        except _FAULTS as error:
            refusal = UnreadableRecord("invalid_event", " ".join(str(error).splitlines()))
        return Outcome(refusal=redact_error(redactor_of(self._settings.redact), refusal))

    def _by_plan(self, outcome: Outcome) -> Outcome:
        if not self.gate:
            return outcome
        violations, places = [], []
        for index, event in enumerate(outcome.events):
            try:
                self.gate.plan.require(event)
            except Violation as violation:
                violations.append(violation.with_traceback(None))
                places.append(f" (event {index + 1} of {len(outcome.events)})" if outcome.events[1:] else "")
        if not violations:
            return outcome
        return Outcome(refusal=UnreadableRecord("invalid_event", f"{violations[0]}{places[0]}"), violations=violations)

    def _outcome(self, document: Any, record: Message, position: str, sent_at: int) -> Outcome:
        if type(document) is not list:
            try:
                return self._single(document, record, position, sent_at)
            except (mapping.NoUser, InvalidEvent):
                if not (document := self._batch_in(document)):
                    raise
        events, readings, skips = [], [], []
        for index, item in enumerate(document):
            try:
                found = self._single(item, record, f"{position}-{index}", sent_at)
            except _FAULTS as error:
                raise ValueError(f"event {index + 1} of {len(document)}: {error}") from None
            events += found.events
            readings += found.readings
            skips += found.skipped
        return Outcome(events, readings, skips if document else ["an empty batch"])

    def _batch_in(self, document: dict[str, Any]) -> list[Any] | None:
        """The events in an envelope such as {"batch": […]}. Unlike the items of an order, they name their users."""
        for found in map(document.get, ENVELOPES):
            if type(found) is list and not self._names_user(document) and any(map(self._names_user, found)):
                return found
        return None

    def _names_user(self, cells: Any) -> bool:
        if type(cells) is not dict or not isinstance(reading := self._readings(self._shapes.of(cells)), Reading):
            return False
        users = (field for field in ("user_id", "anonymous_id") if field in reading.converter.fields)
        return bool(reading.requests) or any(reading.converter.value(cells, field) is not None for field in users)

    def _single(self, document: Any, record: Message, position: str, sent_at: int) -> Outcome:
        if type(document) is not dict:
            raise ValueError("it is not an object")
        cells = document | self._kafka_cells(record, sent_at) if self._of_kafka else document
        reading = self._reading_of(cells)
        if reading.requests:
            if isinstance(request := reading.requests.request(cells), SkippedRow):
                return Outcome(skipped=[request.reason])
            if skip := skipped(request.method, request.target, request.status, request.content_type):
                return Outcome(skipped=[skip.reason])
            cells, _ = cells_of(request, self._visitors)
        time = sent_at if 0 < sent_at < values.END_OF_TIME else None
        event = reading.converter.convert(cells, None, {**self._defaults, "event_id": position, "timestamp": time})
        if event["timestamp"] is None:
            raise ValueError("it has no time, and nor has its record. Choose one with --map timestamp=PATH.")
        event["received_at"] = time or event["timestamp"]
        if order := event.pop("order", None):  # As the collector names it, so that an order counts once.
            event["event_id"] = f"{event['event_type']}:{order}"
        return Outcome((event,), (reading,))

    def _reading_of(self, cells: dict[str, Any]) -> Reading:
        found = self._readings(self._shapes.of(cells))
        if not isinstance(found, Reading):  # Of two names for one field, one may have no value.
            found = self._readings(self._shapes.of(_without_nulls(cells)))
        if isinstance(found, Reading):
            return found
        if isinstance(found, mapping.NoUser):
            paths = mapping.listing(nested_columns([cells]))
            raise mapping.NoUser(f"No path names the user, among: {paths}. Choose one with --map userId=PATH.")
        raise ClickstreamError(str(found))

    def _reading(self, shape: Shape) -> Reading | ClickstreamError:
        """An error is returned, so that it is cached too."""
        columns, chosen, layout, matched = self._shapes.choice(shape)
        self.matched |= matched
        requests = None
        if isinstance(layout, LogLayout):
            requests = RequestReader(layout, Names(columns), chosen)
            if lacking := [name for name in requests.lacks() if name != "time"]:
                return ClickstreamError(f"As a log of {layout.title}, it has no {' or '.join(lacking)}.")
            columns, chosen = [*((name,) for name in VIEW_COLUMNS), *requests.more], requests.left
        try:
            found = mapping.choose_columns(columns, chosen, layout, of_topic=True)
        except ClickstreamError as error:
            return error.with_traceback(None)
        converter = Converter(found, self._options, self._settings, self._visitors)
        converter.rules = replace(converter.rules, required=(), privacy=self._privacy)
        shown = mapping.describe(found.fields)
        shown = _of_log(shown, requests) if requests else shown
        return Reading(converter, requests, None if layout is NONE else layout.name, shown)

    def _kafka_cells(self, record: Message, sent_at: int) -> dict[str, Any]:
        found = {_HEADER + name: value for name, value in headers_of(record)}
        found |= {_KEY: record.key(), _TIMESTAMP: sent_at if sent_at > 0 else None}
        given = ((name, found.get(name)) for name in self._of_kafka)
        return {name: text_of(value) if type(value) is bytes else value for name, value in given if value is not None}


class _SharedVisitors(Visitors):
    """Members on two machines would each make a key of their own, and so count a visitor twice."""

    def id(self, *parts: str) -> str:
        url = self._settings.store.url
        if not self._settings.visitor_key and url and not url.get_secret_value().startswith("sqlite"):
            raise ValueError("its visitor is an address. Set visitor_key, so that every machine hashes it alike.")
        return super().id(*parts)


def _of_log(shown: dict[str, str], requests: RequestReader) -> dict[str, str]:
    """With the log's own keys, in place of those of the page views that are made of it."""
    found = {"eventType": "(each request for a page)"}
    for field, column in shown.items():
        roles = () if field in requests.left else _LOG_ROLES.get(field, ())
        paths = [".".join(requests.columns[role][0]) for role in roles if role in requests.columns]
        if paths or not roles:
            found[field] = f"({', '.join(paths)})" if paths[1:] else next(iter(paths), column)
    return found


def _without_nulls(cells: dict[str, Any]) -> dict[str, Any]:
    given = ((key, value) for key, value in cells.items() if value is not None)
    return {key: _without_nulls(value) if type(value) is dict else value for key, value in given}
