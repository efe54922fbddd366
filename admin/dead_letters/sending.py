"""Giving dead letters back to whoever failed on them."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from confluent_kafka import Message

from ...common.kafka.cluster import Cluster
from ...common.settings import Settings
from ...consumers.app.events import row_of
from ...consumers.app.work import Work
from ...consumers.runtime.dead_letters import redrive_headers
from ...consumers.runtime.groups import Groups
from ...consumers.runtime.letters import EVERY_GROUP, Letter, Resolution
from ...consumers.store import Store
from ...consumers.store.groups import read_groups
from ...consumers.store.pending_work import SCHEDULED, read_work, revive, write_work
from ...producers.client.bulk import BulkSender
from ...schemas import ClickEvent, UnreadableRecord, decode
from ...schemas.registry.client import Registry, open_registry
from ...schemas.wire.addressing import address
from ...schemas.wire.codec import to_record
from ...schemas.wire.envelope import NO_PARTITION, Envelope, original_headers
from ...schemas.wire.records import kafka_record
from .bridged import Bridges
from .reading import LetterFilter, with_records

log = logging.getLogger(__name__)

Mended = Mapping[str, ClickEvent]
"""By the letter's id."""


def send_back(
    settings: Settings,
    letters: Sequence[Letter],
    mended: Mended,
    only: LetterFilter,
    dry_run: bool,
    documents: Mapping[str, Any] = {},
) -> list[str]:
    """The marks come last, so an interrupted run can be repeated: what is sent twice counts once.

    `documents` has the mended records of bridges' letters.
    """
    bridges = Bridges(settings)
    parts = [part for letter in letters if not bridges.has(letter) for part in _by_recipient(letter)]
    of_handlers = [part for part in parts if part.latest.envelope.work]
    for group in {part.latest.envelope.group for part in of_handlers}:
        Groups(settings).require_store(group)
    sent = _publish(settings, [part for part in parts if not part.latest.envelope.work], mended, only, dry_run)
    sent += _revive(settings, of_handlers, mended, dry_run) if of_handlers else []
    sent += bridges.send(list(filter(bridges.has, letters)), documents, dry_run)
    if sent and not dry_run:
        with BulkSender(settings, settings.dead_letter_topic, verbatim=True) as sender:
            for part in sent:
                ranked = sorted(part.failures, key=lambda failure: failure.rank)
                answered = {each.scope if _recipient(part, only) else EVERY_GROUP: each.rank for each in ranked}
                resolution = Resolution(part.latest.subject, answered)
                sender.send(None, *resolution.sealed(settings.topic.name), part.latest.place[0])
    ids = {part.id for part in sent}
    return [letter.id for letter in letters if letter.id in ids]


def _by_recipient(letter: Letter) -> Iterator[Letter]:
    """An event goes to each group that failed on it by itself, since the others have had it."""
    if not letter.latest.is_event:
        yield letter
        return
    for group in letter.groups:
        yield Letter(letter.id, [each for each in letter.failures if each.envelope.group == group])


def _recipient(part: Letter, only: LetterFilter) -> str | None:
    """The consumer's name, or None for all: what could not be read is missing from later groups too."""
    envelope = part.latest.envelope
    if not part.latest.is_event and (not only.group or envelope.partition == NO_PARTITION):
        return None
    name = envelope.group.rpartition(".")[2]
    return "metrics" if name == "archive" else name  # The queries and the live numbers must agree.


def _publish(
    settings: Settings, parts: Sequence[Letter], mended: Mended, only: LetterFilter, dry_run: bool
) -> list[Letter]:
    if not parts:
        return []
    topic, registry, sent = Cluster(settings).topic(settings.topic.name), open_registry(settings), []
    with BulkSender(settings, topic.name, verbatim=True) as verbatim, BulkSender(settings, topic.name) as events:
        for part, message in with_records(settings, parts):
            envelope, name, event = part.latest.envelope, _recipient(part, only), mended.get(part.id)
            # Duplicates are told within a partition, so it goes where it was, unless mending may have given it a user.
            stays = envelope.partition in topic.partitions and (part.latest.is_event or not event)
            partition = envelope.partition if stays else -1
            if name:
                if not (event := event or _event_in(message, envelope, registry)):
                    continue
                event = event.model_copy(update={"source": address(name, event.source)})
            sent.append(part)
            if dry_run:
                continue
            if event:
                record = kafka_record(to_record(event))
                events.send(record.key, record.value, [*record.headers], partition)
            else:
                headers = redrive_headers(envelope._replace(headers=original_headers(message), attempts=part.attempts))
                verbatim.send(message.key(), message.value(), headers, partition)
    if unreadable := len(parts) - len(sent):
        log.warning(
            "%d record(s) still cannot be read, so they cannot go to one group alone. `dlq export` has them mended.",
            unreadable,
        )
    return sent


def _event_in(message: Message, envelope: Envelope, registry: Registry | None) -> ClickEvent | None:
    try:
        return decode(
            message.value(), message.key(), event_id=envelope.id, received_at=envelope.timestamp, registry=registry
        )
    except UnreadableRecord:
        return None


def _revive(settings: Settings, parts: Collection[Letter], mended: Mended, dry_run: bool) -> list[Letter]:
    """A handler's failed work is still in the store, so nothing goes through the topic."""
    wanted, revived = defaultdict[str, dict[str, Letter]](dict), list[Letter]()
    for part in parts:
        wanted[part.latest.envelope.group][part.latest.envelope.work] = part
    with Store(settings) as store, store.transaction(long=True) as connection:
        for name, group in read_groups(connection).items():
            for key in revive(connection, group.generation, wanted[name], dry_run=dry_run):
                revived.append(wanted[name][key])
                if (event := mended.get(wanted[name][key].id)) and not dry_run:
                    work = replace(Work.from_stored(read_work(connection, group.generation, key)), row=row_of(event))
                    write_work(connection, group.generation, {key: work.to_stored(key, SCHEDULED)})
    if missing := len(parts) - len(revived):
        log.warning(
            "%d letter(s) are left out, as their handler no longer has them as failed work: "
            "they were redriven before, its offsets were reset, or it was deleted. They stay open.",
            missing,
        )
    return revived
