"""Dead letters as JSON Lines, for a person to mend."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from confluent_kafka import Message

from ...common.errors import ClickstreamError
from ...common.settings import Settings
from ...common.times import from_ms
from ...consumers.runtime.letters import Letter
from ...producers.importer.json_rows import is_json, read_json
from ...producers.importer.table import Row
from ...producers.importer.text_file import open_text
from ...producers.violations import Gate
from ...schemas import ClickEvent, decode, values
from ...schemas.privacy import Privacy
from ...schemas.redaction import redactor_of
from ...schemas.redaction.records import redact_event
from ...schemas.rules import Rules, check_size
from ...schemas.wire.addressing import check_unaddressed
from ...schemas.wire.avro import WIRE_NAMES
from ...schemas.wire.codec import JSON_NAMES, check_shape, json_fields, to_record, validated
from ...schemas.wire.envelope import NO_PARTITION
from .bridged import Bridges
from .reading import LetterFilter, as_json, content, read_letters, select, unresolved, with_records
from .sending import send_back

log = logging.getLogger(__name__)

_WIRE_NAMES = WIRE_NAMES | {"page": "url"}
_ID, _ERROR = "deadLetterId", "deadLetter"
_IDENTITY = ("event_id", "user_id", "site", "timestamp")
_FAULTS_SHOWN = 10


def export_letters(settings: Settings, only: LetterFilter) -> Iterator[str]:
    """The open ones. A record that is no JSON object has its bytes, and an empty time to fill in."""
    bridges = Bridges(settings)
    for letter, message in with_records(settings, unresolved(select(settings, read_letters(settings), only), only)):
        yield _line(letter, message, bridges)


def redrive_file(settings: Settings, file: Path, only: LetterFilter, *, dry_run: bool = False) -> list[str]:
    """Send the file's events back in place of their letters, and return those ids. A faulty line stops them all."""
    faults: list[tuple[int, str]] = []
    rows = list(_rows(file, faults))
    letters = read_letters(settings)
    by_letter = _by_letter(rows, letters, faults)
    chosen = [letter for letter in select(settings, letters, only) if letter.id in by_letter]
    wanted, mended, untouched = unresolved(chosen, only), dict[str, ClickEvent](), 0
    bridges, documents, gate = Bridges(settings), dict[str, Any](), Gate.of(settings)
    for letter, message in with_records(settings, wanted):
        row = by_letter[letter.id]
        try:
            if bridges.has(letter):
                bridges.events(letter, message, _fields(row.cells))
                documents[letter.id] = _fields(row.cells)
            else:
                mended[letter.id] = _event(settings, row.cells, letter, message, gate)
        except (ClickstreamError, ValueError) as error:
            if _fields(row.cells) == _fields(json.loads(_line(letter, message, bridges), parse_float=Decimal)):
                untouched += 1
            else:
                faults.append((row.line, str(error)))
    if faults:
        shown = [f"Line {line}: {fault}." for line, fault in sorted(faults)[:_FAULTS_SHOWN]]
        raise ClickstreamError("\n".join([f"Nothing was sent: {file} has {len(faults):,} faulty line(s).", *shown]))
    if resolved := len(chosen) - len(wanted):
        log.warning("%d letter(s) are left out, as they are resolved already.", resolved)
    if untouched:
        log.warning("%d letter(s) are left out and stay open, as they have not been mended.", untouched)
    ready = [letter for letter in wanted if letter.id in mended or letter.id in documents]
    return send_back(settings, ready, mended, only, dry_run, documents)


def as_they_are(settings: Settings, letters: Sequence[Letter]) -> dict[str, ClickEvent]:
    """The events of those of the collector's letters that would pass now, with nothing mended in them."""
    gate, events = Gate.of(settings), {}
    for letter, message in with_records(settings, letters):
        with suppress(ClickstreamError, ValueError):
            events[letter.id] = _event(settings, _as_event(letter, message), letter, message, gate)
    return events


def _line(letter: Letter, message: Message, bridges: Bridges) -> str:
    envelope = letter.latest.envelope
    given = bridges.document(letter, message) if bridges.has(letter) else _as_event(letter, message)
    return json.dumps(given | {_ID: letter.id, _ERROR: f"{envelope.reason}: {envelope.error}"}) + "\n"


def _as_event(letter: Letter, message: Message) -> dict[str, Any]:
    user = (message.key() or b"").decode(errors="replace")
    row = {"eventId": letter.id, "userId": user, "timestamp": None}
    given = content("value", message.value())
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(message.value() or b""), dict):
            given = {_WIRE_NAMES.get(name, name): v for name, v in document.items() if v not in (None, "")}
    if letter.latest.is_event:
        given = as_json(message)
    if "anonymousId" in given:
        del row["userId"]
    return row | given


def _rows(file: Path, faults: list[tuple[int, str]]) -> Iterator[Row]:
    text = open_text(file)
    if not is_json(text.head(20)):
        raise ClickstreamError(f"{file} has no JSON. It must have the lines that `dlq export` writes.")
    for row in read_json(text, {*JSON_NAMES, _ID, _ERROR}.__contains__).rows():
        if isinstance(row, Row):
            yield row
        else:
            faults.append((getattr(row, "line", 0), row.reason))


def _by_letter(rows: Sequence[Row], letters: Sequence[Letter], faults: list[tuple[int, str]]) -> dict[str, Row]:
    known, found = {letter.id for letter in letters}, dict[str, Row]()
    for row in rows:
        if not isinstance(name := row.cells.get(_ID), str):
            faults.append((row.line, f"it has no {_ID}. Export the letters again, and keep that field"))
        elif name not in known:
            faults.append((row.line, f"no dead letter has the id {name!r:.60}. It may have expired"))
        elif (first := found.setdefault(name, row)).cells != row.cells:
            faults.append((row.line, f"line {first.line} is for the letter {name} too, and differs"))
    return found


def _fields(cells: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in cells.items() if name not in (_ID, _ERROR)}


def _event(
    settings: Settings, cells: dict[str, Any], letter: Letter, message: Message, gate: Gate | None
) -> ClickEvent:
    """What was never an event follows the rules for other people's JSON, with the collector's denied names.

    An order that the collector refused gets the id that it would have given, so that it counts once.
    """
    check_shape(document := _fields(cells))
    fields = json_fields(document, JSON_NAMES)
    if not values.identifier(fields.get("event_id")):
        fields["event_id"] = letter.id
    if fields.get("received_at") in (None, ""):
        fields["received_at"] = from_ms(max(letter.latest.envelope.timestamp, 0))
    rules = Rules(required=("timestamp",), read_time=lambda value: values.instant(value, settings.zone))
    privacy = None if letter.latest.is_event else Privacy(settings.collector.deny)
    was_refused = letter.latest.envelope.partition == NO_PARTITION
    event = validated(fields, replace(rules, privacy=privacy, deduplicates_orders=was_refused))
    check_size(to_record(event := redact_event(redactor_of(settings.redact), event)))
    check_unaddressed(event.source)
    if gate and was_refused:
        gate.plan.require(to_record(event))
    if letter.latest.is_event:
        original = decode(message.value())
        for name in _IDENTITY:
            if getattr(event, name) != getattr(original, name):
                was = as_json(message)[WIRE_NAMES[name]]
                raise ClickstreamError(
                    f"{WIRE_NAMES[name]} must stay {was!r:.80}, since other groups have had this event"
                )
    return event
