"""The first step of a handler with `key=`: choose its events, and send each to the handler's own topic by its key."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any
from uuid import UUID

import polars as pl
import pyarrow as pa
import sqlalchemy as sa

from ...common.settings import Settings
from ...common.text import repair
from ...common.times import now_ms
from ...producers import outbox
from ...producers.client.bulk import BulkSender
from ...schemas.wire.addressing import address
from ...schemas.wire.avro import FIELDS
from ...schemas.wire.batch import RECORDS, encode_batch
from ...schemas.wire.records import KafkaRecord
from ..runtime import instruments
from ..runtime.dead_letters import FailureRun, failure_record
from ..runtime.forwarding import Forwarder
from ..runtime.positions import Move
from ..runtime.sources import PIPELINE, first_step_name, keyed_topic
from ..state.duplicates import last_uncounted
from ..store import Store
from .choosing import Chooser
from .declarations import Handler
from .events import event_of
from .loading import describe_error

log = logging.getLogger(__name__)

MAX_KEY_BYTES = 1024


def key_text(key: Any) -> str | None:
    """None for an event that has no key. Keys are stored, so a value's text can never change."""
    if isinstance(key, float) and key.is_integer():  # JSON does not tell 42.0 from 42.
        key = int(key)
    if isinstance(key, bool) or not isinstance(key, str | int | UUID | None):
        raise TypeError(f"a key is text, a whole number, a UUID or None, not {type(key).__name__}")
    text = key if isinstance(key, str | None) else str(key)
    if text and repair(text) != text:
        raise ValueError("the key holds a NUL, or half of a surrogate pair")
    if text and (size := len(text.encode())) > MAX_KEY_BYTES:
        raise ValueError(f"the key has {size:,} bytes, and the limit is {MAX_KEY_BYTES:,}")
    return text or None


class Repartitioner(Forwarder):
    """It tells duplicates among a user's events, as any handler does. The handler drops what a crash sends twice."""

    columns = FIELDS
    commands = "`work`"

    def __init__(
        self,
        settings: Settings,
        store: Store,
        handler: Handler,
        clock: Callable[[], int] = now_ms,
        allow_dead_letters: bool = False,
    ) -> None:
        assert handler.key, "only a handler with a key has this step"
        self._name, self._key, self._owner = handler.name, handler.key, settings.group(handler.name)
        unregistered = settings.model_copy(update={"schema_registry": Settings().schema_registry})  # Only we read it.
        target = keyed_topic(self._owner)
        super().__init__(unregistered, store, first_step_name(handler.name), "repartition", PIPELINE, target)
        self.start = handler.start_in(settings.zone)
        self._chooser = Chooser(settings, store, self.generation, handler, clock)
        failure_run = FailureRun(f"make the key of {self._name} fail", "Mend it", self.commands)
        self._failure_run = None if allow_dead_letters else failure_run
        self._dead_letters: list[KafkaRecord] = []
        self._example = ""

    def apply(self, events: pl.DataFrame, moves: Sequence[Move]) -> None:
        self._dead_letters = []
        try:
            super().apply(self._keyed(events, moves[0].end.epoch) if len(events) else events, moves)
        except BaseException:
            self._chooser.drop_ids()
            raise
        if count := len(self._dead_letters):
            instruments.DEAD_LETTERS.labels(self._owner, "key_failed").inc(count)
            log.warning("%s: %d event(s) are dead-lettered, as their key fails: %s", self._owner, count, self._example)

    def forward(self, events: pl.DataFrame, epoch: int, sender: BulkSender) -> None:
        (records,) = pa.table(events.select(FIELDS)).cast(RECORDS).combine_chunks().to_batches()
        for key, value in zip(events["key"], encode_batch(records), strict=True):
            sender.send(key.encode(), value, [])

    def record(self, connection: sa.Connection) -> None:
        self._chooser.ids.write(connection)
        outbox.add_records(connection, self._dead_letters)

    def tick(self, read_until: Mapping[int, int]) -> None:
        self._chooser.report()

    def forget(self, partitions: Collection[int]) -> None:
        self._chooser.ids.forget(partitions)

    def close(self) -> None:
        self._chooser.report(at_once=True)
        super().close()

    def _keyed(self, events: pl.DataFrame, epoch: int) -> pl.DataFrame:
        # An unreadable record is dead-lettered under this step's name, and may be redriven to it.
        ours = pl.col("source").str.replace(f"^{address(first_step_name(self._name))}", address(self._name))
        events = self._chooser.wanted(self._chooser.matching(events.with_columns(ours)))
        keys, errors = list[str | None](), dict[int, str]()
        for number, row in enumerate(events.select(FIELDS).iter_rows()):
            try:
                keys.append(key_text(self._key(event_of(row))))
            except (Exception, SystemExit) as error:
                keys.append(None)
                errors[number] = describe_error(error)
        if self._failure_run:
            self._failure_run.check(len(events), errors)
        events = events.with_columns(key=pl.Series(keys, dtype=pl.String)).with_row_index("row")
        # One that failed is not remembered, so that it is no duplicate when it is redriven.
        has_failed = pl.col("row").is_in(list(errors))
        sound = self._chooser.new(events.filter(~has_failed))
        if errors:
            self._dead_letter(events.filter(has_failed), errors, epoch)
        return self._chooser.keep(sound, sound["key"].is_not_null(), "no_key")

    def _dead_letter(self, failed: pl.DataFrame, errors: Mapping[int, str], epoch: int) -> None:
        """The letters are the handler's."""
        failed = last_uncounted(self._chooser.ids, failed)
        for *row, partition, offset, number in failed.select(*FIELDS, "partition", "offset", "row").iter_rows():
            self._example, position = errors[number], (epoch, partition, offset)
            self._dead_letters.append(
                failure_record(self._settings, self._owner, event_of(row), position, "key_failed", self._example)
            )
