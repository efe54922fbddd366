"""A bridge's dead letters. They are another topic's records, so they go through its mapping again."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from confluent_kafka import Message

from ...common.settings import Settings
from ...common.settings.bridges import BridgeMapping, bridge_name
from ...consumers.bridge.projection import stored_mapping
from ...consumers.bridge.translation import Translator
from ...consumers.runtime.letters import Letter
from ...consumers.runtime.sources import Source
from ...consumers.store import Store
from ...consumers.store.groups import read_groups
from ...producers.client.bulk import BulkSender
from ...schemas import UnreadableRecord, values
from ...schemas.redaction import MARK
from ...schemas.rules import IDS, Fields
from ...schemas.wire.records import kafka_record
from .reading import content, with_records

log = logging.getLogger(__name__)


class Bridges:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._translators = settings, cache(self._translators_of)

    def has(self, letter: Letter) -> bool:
        envelope = letter.latest.envelope
        return not letter.latest.is_event and envelope.group == self._settings.group(bridge_name(envelope.topic))

    def document(self, letter: Letter, message: Message) -> dict[str, Any]:
        """The record in its own shape, as JSON can hold it. One that cannot be read has its bytes."""
        with suppress(UnreadableRecord):
            found = self._translators(letter.latest.envelope.topic)[0].payloads.read(message.value() or b"")
            if type(found) in (dict, list):
                return values.json_value(found if type(found) is dict else {"batch": found}, cut=True)
        return content("value", message.value())  # pyright: ignore[reportReturnType]

    def events(self, letter: Letter, message: Message, document: Any = None) -> Sequence[Fields]:
        """With the ids and times that the bridge would give them, or `UnreadableRecord`."""
        envelope, refusals = letter.latest.envelope, []
        for translator in self._translators(envelope.topic):
            outcome = translator.translate(message, (envelope.partition, envelope.offset, envelope.timestamp), document)
            if any(MARK in (event.get(name) or "") for event in outcome.events for name in IDS):
                raise UnreadableRecord("invalid_event", "an id was redacted in the letter, so it must be given again")
            if not outcome.refusal:
                return outcome.events
            refusals.append(outcome.refusal)
        raise refusals[-1]

    def send(self, letters: Sequence[Letter], documents: Mapping[str, Any], dry_run: bool) -> list[Letter]:
        """Returns those that the mapping now takes."""
        if not letters:
            return []
        sent, example = [], None
        with BulkSender(self._settings, self._settings.topic.name) as sender:
            for letter, message in with_records(self._settings, letters):
                try:
                    events = self.events(letter, message, documents.get(letter.id))
                except UnreadableRecord as error:
                    example = example or f"{letter.id}: {error}"
                    continue
                sent.append(letter)
                for _, key, value, headers in map(kafka_record, () if dry_run else events):
                    sender.send(key, value, [*headers])
        if example:
            log.warning(
                "%d record(s) stay open, as their bridge still refuses them, such as %s\n"
                "Mend its mapping, or mend the records with `dlq export`.",
                len(letters) - len(sent),
                example,
            )
        return sent

    def _translators_of(self, topic: str) -> list[Translator]:
        """With the mapping that the bridge last started with, and then with that in the settings."""
        settings = self._settings
        with Store(settings) as store, store.snapshot() as connection:
            group = read_groups(connection).get(settings.group(bridge_name(topic)))
            stored = group and stored_mapping(connection, group.generation)
        source = (group.source if group else Source.named(settings, topic)).settings(settings)
        mappings = [*filter(None, [stored]), *(bridge for bridge in settings.bridges if bridge.topic == topic)]
        return [Translator(settings, mapping, source) for mapping in mappings or [BridgeMapping()]]
