"""The bridge as the worker loop sees it: it sends a batch's events, and moves its offsets once Kafka has them."""

import collections
import json
from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np
import polars as pl
import sqlalchemy as sa
from confluent_kafka import Message
from prometheus_client import Counter

from ...common.errors import ClickstreamError
from ...common.settings import Settings
from ...common.settings.bridges import BridgeMapping, BridgeSettings, bridge_name
from ...producers.client.bulk import BulkSender
from ...producers.violations import Key, add_blocked
from ...schemas.registry.client import Registry
from ...schemas.wire.batch import RECORDS, Decoded, to_batch
from ..runtime.forwarding import Forwarder
from ..runtime.positions import Move
from ..runtime.sources import Source
from ..store import Store
from ..store.generations import read_generation
from ..store.tables import generations
from .survey import Survey
from .translation import Translator

FORMAT = 1
SKIPPED = Counter("clickstream_bridge_skipped_total", "Records that are no event, and no fault.", ["group", "reason"])


class BridgeProjection(Forwarder):
    columns = tuple(RECORDS.names)
    unreadable_remedy = "Try a mapping with --dry-run"
    commands = "`bridge`"

    def __init__(
        self, settings: Settings, store: Store, bridge: BridgeSettings, translator: Translator, survey: Survey | None
    ) -> None:
        """A `survey` goes on with the first records, where the topic had too few to check the mapping on."""
        source = Source.named(settings, bridge.topic)
        super().__init__(settings, store, bridge_name(bridge.topic), "bridge", source, settings.topic.name)
        self.start, self._translator, self._survey = bridge.start, translator, survey
        self._blocked: dict[tuple[int, int], list[tuple[str, set[Key]]]] = {}  # By the place of a record.
        self._committing: list[tuple[int, int]] = []
        definition = json.dumps({"format": FORMAT, "mapping": mapping_of(bridge).model_dump()})
        with store.transaction() as connection:  # For `dlq redrive`, and to tell a new mapping from one that has run.
            connection.execute(generations.update().filter_by(id=self.generation).values(definition=definition))

    def decode(self, records: Sequence[Message], epoch: int, registry: Registry | None) -> Decoded:
        outcomes = list(map(self._translator.translate, records))
        if self._survey and self._survey.follow(outcomes):
            self._survey = None
        for reason in (reason for outcome in outcomes for reason in outcome.skipped):
            SKIPPED.labels(self.group, reason).inc()
        partitions = np.fromiter(map(Message.partition, records), np.int32, len(records))
        offsets = np.fromiter(map(Message.offset, records), np.int64, len(records))
        counts = [len(outcome.events) for outcome in outcomes]
        events = pl.DataFrame(to_batch([event for outcome in outcomes for event in outcome.events])).with_columns(
            partition=pl.Series(partitions.repeat(counts)), offset=pl.Series(offsets.repeat(counts))
        )
        refused = {index: outcome.refusal for index, outcome in enumerate(outcomes) if outcome.refusal}
        if gate := self._translator.gate:
            for index in refused:
                if blocked := [(each.record["event_type"], gate.keys(each)) for each in outcomes[index].violations]:
                    self._blocked[int(partitions[index]), int(offsets[index])] = blocked
        return Decoded(events, refused, [], partitions)

    def apply(self, events: pl.DataFrame, moves: Sequence[Move]) -> None:
        """Blocked events are counted with the offsets, and so once."""
        spans = {move.partition: range(move.start.offset if move.start else 0, move.end.offset) for move in moves}
        self._committing = [place for place in self._blocked if place[1] in spans.get(place[0], ())]
        super().apply(events, moves)
        if gate := self._translator.gate:
            for event_type, _ in chain.from_iterable(map(self._blocked.pop, self._committing)):
                gate.metric.add(event_type)

    def record(self, connection: sa.Connection) -> None:
        blocked = chain.from_iterable(self._blocked[place] for place in self._committing)
        if counts := collections.Counter(key for _, keys in blocked for key in keys):
            add_blocked(self._settings, connection, counts)

    def forget(self, partitions: Collection[int]) -> None:
        self._blocked = {place: each for place, each in self._blocked.items() if place[0] not in partitions}

    def forward(self, events: pl.DataFrame, epoch: int, sender: BulkSender) -> None:
        for part in events.select(self.columns).iter_slices():
            for batch in part.to_arrow().cast(RECORDS).to_batches():
                sender.send_events(batch)


def mapping_of(bridge: BridgeSettings) -> BridgeMapping:
    return BridgeMapping(**bridge.model_dump(include=set(BridgeMapping.model_fields)))


def stored_mapping(connection: sa.Connection, generation: int) -> BridgeMapping | None:
    """The one that the bridge last started with."""
    definition = json.loads(read_generation(connection, generation).definition)
    if definition.get("format", FORMAT) > FORMAT:
        raise ClickstreamError("The store has a bridge's mapping from a newer release. Upgrade clickstream.")
    return BridgeMapping(**definition["mapping"]) if definition else None
