"""Choosing dead letters, and showing them."""

import base64
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import filterfalse
from typing import Any, get_args

from confluent_kafka import Message

from ...common.errors import ClickstreamError, suggest
from ...common.kafka.cluster import Cluster
from ...common.kafka.reading import read_records
from ...common.settings import Settings
from ...common.times import from_ms, to_ms
from ...consumers.erasure.topic import Watched
from ...consumers.runtime.dead_letters import FAILURES
from ...consumers.runtime.letters import Failure, Letter, letters_of, read_entry
from ...consumers.runtime.sources import first_step_name
from ...schemas import decode
from ...schemas.redaction import redactor_of
from ...schemas.redaction.records import redact_letter
from ...schemas.wire.codec import Reason
from ...schemas.wire.envelope import original_headers

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LetterFilter:
    """With nothing given, all of them."""

    ids: Collection[str] = ()
    group: str | None = None
    reason: str | None = None
    since: datetime | None = None
    """The earliest time of failure."""


def list_letters(settings: Settings, only: LetterFilter) -> list[dict[str, Any]]:
    """Each record once, however many groups failed on it and however often."""
    return [
        _summary(settings, letter)
        | {"groups": letter.groups, "reasons": sorted({each.envelope.reason for each in letter.failures})}
        for letter in select(settings, read_letters(settings), only)
    ]


def show_letter(settings: Settings, letter_id: str) -> dict[str, Any]:
    letter, *_ = select(settings, read_letters(settings), LetterFilter(ids=[letter_id]))
    ((_, message),) = with_records(settings, [letter])
    headers = [{"name": name, **content("value", value)} for name, value in original_headers(message)]
    contents = content("key", message.key()) | content("value", message.value())
    if letter.latest.is_event:
        contents |= {"event": as_json(message)}
    return _summary(settings, letter) | contents | {"headers": headers}


def read_letters(settings: Settings) -> list[Letter]:
    cluster = Cluster(settings)
    topic = cluster.topic(settings.dead_letter_topic)
    messages = read_records(settings, topic.name, cluster.held(topic.name, topic.partitions))
    kept = filterfalse(Watched(settings).now(cluster).covers_message, messages)
    redactor = redactor_of(settings.redact)
    entries = [read_entry(redact_letter(redactor, message), settings.topic.name, settings.owns) for message in kept]
    if strangers := entries.count(None):
        log.warning("%d record(s) in %s are no dead letters of %s.", strangers, topic.name, settings.topic.name)
    return letters_of(filter(None, entries))


def select(settings: Settings, letters: Sequence[Letter], only: LetterFilter) -> list[Letter]:
    """Each with only the failures that are asked for."""
    envelopes = [failure.envelope for letter in letters for failure in letter.failures]
    groups = {settings.group("metrics"), *(envelope.group for envelope in envelopes)}
    groups |= {group.removesuffix(first_step_name("")) for group in groups}
    groups |= {group.removeprefix(settings.group("")) for group in groups}
    for kind, given, known in (
        ("id", only.ids, {letter.id for letter in letters}),
        ("group", [only.group], groups),
        ("reason", [only.reason], {*get_args(Reason), *FAILURES, *(envelope.reason for envelope in envelopes)}),
    ):
        if unknown := [value for value in given if value is not None and value not in known]:
            raise ClickstreamError(f"No dead letter has the {kind} {unknown[0]!r}.{suggest(unknown[0], known)}")
    since = only.since and to_ms(only.since, settings.zone)

    asked = {only.group, settings.group(only.group)} if only.group else set[str]()
    asked |= set(map(first_step_name, asked))  # A handler with a key is taken as one with its first step.

    def is_wanted(failure: Failure) -> bool:
        return (
            (not asked or failure.envelope.group in asked)
            and only.reason in (None, failure.envelope.reason)
            and (since is None or failure.failed_at >= since)
        )

    named = (letter for letter in letters if not only.ids or letter.id in only.ids)
    return [Letter(letter.id, kept) for letter in named if (kept := list(filter(is_wanted, letter.failures)))]


def unresolved(letters: Iterable[Letter], only: LetterFilter) -> list[Letter]:
    """Each with only its open failures. One that is named by its id is taken even if it has none."""
    opened = ((letter, [each for each in letter.failures if not each.is_resolved]) for letter in letters)
    return [Letter(letter.id, failures or letter.failures) for letter, failures in opened if failures or only.ids]


def with_records(settings: Settings, letters: Iterable[Letter]) -> Iterator[tuple[Letter, Message]]:
    """Each with the record of its latest failure. Records can be large, so they are fetched again, and not kept."""
    wanted, offsets = {letter.latest.place: letter for letter in letters}, defaultdict[int, list[int]](list)
    for partition, offset in wanted:
        offsets[partition].append(offset)
    spans = {partition: range(min(found), max(found) + 1) for partition, found in offsets.items()}
    for message in read_records(settings, settings.dead_letter_topic, spans):
        if letter := wanted.pop((message.partition() or 0, message.offset() or 0), None):
            yield letter, redact_letter(redactor_of(settings.redact), message)
    if wanted:
        raise ClickstreamError(f"Retention has just removed {len(wanted):,} dead letter(s). Run the command again.")


def _summary(settings: Settings, letter: Letter) -> dict[str, Any]:
    envelope, failed_at = letter.latest.envelope, from_ms(letter.latest.failed_at, settings.zone)
    return {
        "id": letter.id,
        **{name: getattr(envelope, name) for name in ("reason", "group", "topic")},
        **{name: getattr(letter.failures[0].envelope, name) for name in ("partition", "offset")},
        "attempts": letter.attempts,
        "failed_at": failed_at.isoformat(timespec="seconds"),
        "resolved": letter.is_resolved,
        "error": envelope.error,
    }


def as_json(message: Message) -> dict[str, Any]:
    """For an event that could be read, but that a user's function failed on."""
    return decode(message.value()).model_dump(mode="json", by_alias=True, exclude_none=True)


def content(name: str, data: bytes | str | None) -> dict[str, str | None]:
    if not isinstance(data, bytes):
        return {name: data}
    try:
        return {name: data.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(data).decode()}
