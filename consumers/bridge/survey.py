"""Whether a mapping fits a topic, told from some of its records."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from confluent_kafka import Message

from ...common.errors import ClickstreamError, suggest
from ...common.kafka.cluster import Cluster
from ...common.kafka.reading import read_records
from ...common.settings import Settings
from ...common.settings.bridges import BridgeSettings
from ...common.text import printable
from ...producers.importer.doubts import Doubts
from ...producers.importer.mapping import listing
from ...producers.importer.table import Column, nested_columns
from ...schemas.wire.codec import UnreadableRecord
from .translation import Outcome, Translator

log = logging.getLogger(__name__)

NEWEST = 1000
_FURTHEST = 50_000  # A field such as revenue may be in few records.
_TOO_MANY_REFUSED = 20
_ENOUGH_EVENTS = 100
_DESCRIBED = 200
_NO_TYPES = (
    "No record names its type, so each is a page view. If that is wrong, give --map eventType=PATH or --event-type."
)


class Survey:
    def __init__(self, bridge: BridgeSettings, translator: Translator, *, allow_dead_letters: bool = False) -> None:
        self._bridge, self._translator, self._allows_dead_letters = bridge, translator, allow_dead_letters
        self.read = self.events = 0
        self.skipped, self.refused = Counter[str](), Counter[str]()
        self._example: UnreadableRecord | None = None
        self._has_violations = False  # Then the mapping has made events.
        self._paths: list[Column] = []
        self._users, self._has_types, self._has_urls = list[str](), bool(bridge.event_type), False
        self._paid_types = defaultdict[str, set[str]](set)  # For each path that was taken for revenue by its name.

    def look(self, source: Settings, *, widely: bool) -> list[tuple[Message, Outcome]]:
        """At the newest records, which it returns. `widely` goes further back for a path that they lack."""
        cluster = Cluster(source)
        held = cluster.held(source.topic.name, cluster.topic(source.topic.name).partitions)
        held = {partition: span for partition, span in held.items() if span}
        near, far = (max(count // max(len(held), 1), 20) for count in (NEWEST, _FURTHEST))
        newest = read_records(source, source.topic.name, {p: span[-near:] for p, span in held.items()})
        found = [(record, self._translator.translate(record)) for record in newest]
        self._see(outcome for _, outcome in found)
        self._paths = nested_columns(self._objects(record for record, _ in found[-_DESCRIBED:]))
        if widely and (self._unmatched() or not self.events):
            for record in read_records(source, source.topic.name, {p: span[-far:-near] for p, span in held.items()}):
                self._see([self._translator.translate(record)])
                if self.events and not self._unmatched():
                    break
        return found

    def follow(self, outcomes: Iterable[Outcome]) -> bool:
        """Go on with the records that the bridge reads. Returns whether it has seen enough."""
        self._see(outcomes)
        return self.check(is_new=False)

    def check(self, *, is_new: bool) -> bool:
        """Raise if the mapping does not fit, and else return whether that is settled.

        One that has been accepted before is not stopped by a few records.
        """
        if problem := self.problem(is_new=is_new):
            raise ClickstreamError(problem)
        if is_settled := self.events >= (1 if is_new else _ENOUGH_EVENTS):
            for warning in self.warnings():
                log.warning("%s: %s", self._bridge.topic, warning)
        return is_settled

    def problem(self, *, is_new: bool) -> str | None:
        topic, refused = self._bridge.topic, self.refused.total()
        if not self._bridge.check:
            return None
        if is_new and self._paths and (unmatched := self._unmatched()):
            field, path = next(iter(unmatched.items()))
            hint = suggest(path, map(".".join, self._paths))
            return (
                f"--map {field}={path} matches nothing in the newest {self.read:,} record(s) of {topic}.{hint}\n"
                f"They have: {listing(self._paths)}. If only later records will have it, add --no-check."
            )
        is_useless = not self.events and not self._has_violations and refused >= (1 if is_new else _TOO_MANY_REFUSED)
        if is_useless and not self._allows_dead_letters:
            return (
                f"No event can be made from {self.read:,} record(s) of {topic}: {str(self._example).rstrip('.')}.\n"
                "Try a mapping with --dry-run. To dead-letter such records, add --allow-dead-letters."
            )
        return None

    def warnings(self) -> list[str]:
        doubts = Doubts(has_types=True)
        doubts.see(self._users, len(self._users), self._has_urls)
        unmatched = self._unmatched().items() if self.events else ()
        found = [f"No record has had --map {field}={path} so far." for field, path in unmatched]
        found += [
            f"{path} counts as revenue in each of: {printable(', '.join(sorted(types)[:5]))}. If not all are sales, "
            "give --map revenue=PATH with a path that only sales have, or --map revenue= for none."
            for path, types in self._paid_types.items()
            if len(types) > 1
        ]
        return [*found, *([_NO_TYPES] if self.events and not self._has_types else []), *doubts.found()]

    def _unmatched(self) -> dict[str, str]:
        chosen, matched = self._translator.chosen, self._translator.matched
        return {field: path for field, path in chosen.items() if path and field not in matched}

    def _see(self, outcomes: Iterable[Outcome]) -> None:
        for events, readings, skipped, refusal, violations in outcomes:
            self.read += 1
            self.events += len(events)
            self.skipped.update(skipped)
            self._users += [event["user_id"] for event in events]
            self._has_urls |= any("url" in event for event in events)
            self._has_types |= any("eventType" in reading.columns for reading in readings)
            for event, reading in zip(events, readings, strict=True):
                if event.get("revenue") and not reading.layout and "revenue" not in self._translator.chosen:
                    self._paid_types[reading.columns["revenue"]].add(event["event_type"])
            if refusal:
                self.refused[refusal.reason] += 1
                self._example = self._example or refusal
                self._has_violations |= bool(violations)

    def _objects(self, records: Iterable[Message]) -> Iterable[dict[str, Any]]:
        for record in records:
            with suppress(UnreadableRecord):
                found = self._translator.payloads.read(record.value() or b"")
                yield from (item for item in (found if type(found) is list else [found]) if type(item) is dict)
