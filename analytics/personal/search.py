"""Finding people's events in the archive and in what Kafka holds beyond it. It costs the same for any number."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl
import pyarrow as pa

from ...common.errors import WrongChoice
from ...common.kafka.reading import chunks, read_records
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import HOUR
from ...consumers.archive.contents import open_with_contents
from ...consumers.archive.table import Archive
from ...consumers.erasure.entries import Erasure, Role, hasher, key_id
from ...consumers.erasure.filter import Erased
from ...consumers.erasure.topic import Watched
from ...consumers.runtime.groups import Groups
from ...consumers.runtime.positions import OffsetRange
from ...consumers.store.pending_work import state_key
from ...consumers.tables.views import LOG_ORDER
from ...schemas import values
from ...schemas.redaction import redactor_of
from ...schemas.redaction.columns import redact_columns
from ...schemas.registry.client import open_registry
from ...schemas.wire.batch import decode_batch
from ..queries.engine import Connection, connect
from .identity import People, Seen, find_people

_IDS = "site, user_id, anonymous_id"
_BRIEF = f"{_IDS}, epoch_ms(timestamp) AS timestamp, {LOG_ORDER}"


class Search:
    """`theirs` is a table of the `site` and `user_id` of each of the people's ids."""

    connection: Connection
    people: People

    def __init__(self, settings: Settings, progress: Progress) -> None:
        self._settings, self._progress, groups = settings, progress, Groups(settings)
        self.cluster, self.erased = groups.cluster, Watched(settings).now(groups.cluster)
        self.table, self.contents = open_with_contents(Archive(settings))
        self.topic = self.cluster.topic(settings.topic.name)
        self.epoch = groups.epoch(self.topic, self.contents.positions.values())
        self.held = self.cluster.held(self.topic.name, self.topic.partitions)
        gaps = list(self.contents.lacking(OffsetRange(self.epoch, p, at.start, at.stop) for p, at in self.held.items()))
        beyond = {gap.partition: range(gap.start, self.held[gap.partition].stop) for gap in sorted(gaps, reverse=True)}
        self._beyond = self.held if self.contents.expired_before else beyond

    def beyond_archive(self) -> Iterator[pl.DataFrame]:
        """The events that only Kafka may have, as any reader has them."""
        done, total = 0, sum(map(len, self._beyond.values()))
        for events in read_events(self._settings, self._beyond, self.epoch):
            self._progress("Reading Kafka", done := done + len(events), total)
            yield redact_columns(redactor_of(self._settings.redact), self.erased.without(events))

    def events_and_hours(self) -> tuple[dict[tuple[str, str], int], list[int]]:
        """How many events each of their ids has, and the UTC hours of those."""
        self.connection.execute(
            "CREATE TABLE found AS SELECT DISTINCT * FROM brief SEMI JOIN theirs USING (site, user_id)"
        )
        counts = self.connection.execute("SELECT site, user_id, count(*) FROM found GROUP BY ALL").fetchall()
        hours = self.connection.execute(f"SELECT DISTINCT timestamp // {HOUR} FROM found ORDER BY ALL").fetchall()
        return {(site, user): count for site, user, count in counts}, [hour for (hour,) in hours]

    def as_erasure(self, key: str, more: Collection[tuple[str, str]], /, **fields: Any) -> Erasure:
        """`more` are further sites and ids."""
        people, digest, erased = self.people, hasher(key), [*self.people.ids, *more]
        listed: dict[Role, Collection[tuple[str, str]]] = {
            "erased": erased,
            "shared": [left[:2] for left in people.left],
            "elsewhere": [each for each in erased if each[1] in people.elsewhere],
        }
        hashes = defaultdict[Role, dict[str, list[str]]](dict)
        for role, ids in listed.items():
            for site, name in ids:
                hashes[role].setdefault(site, []).extend(map(digest, {name, state_key(name)}))
        in_order = {role: {site: sorted(each) for site, each in sites.items()} for role, sites in hashes.items()}
        return Erasure(**{"key": key, "key_id": key_id(key), "hashes": in_order} | fields)

    def as_filter(self, more: Collection[tuple[str, str]] = ()) -> Erased:
        """It covers all that is theirs, of any time."""
        return Erased(self._settings, [self.as_erasure("for this process", more, at=0, suppress=True)])

    def run(self, connection: Connection, given: Sequence[str], site: str | None, is_erasing: bool) -> None:
        self.connection = connection
        connection.execute(f"CREATE TABLE beyond AS SELECT {_BRIEF} FROM no_rows")
        for events in self.beyond_archive():
            brief = events.select(
                *_IDS.split(", "), "timestamp", pl.lit(self.epoch).alias("epoch"), "partition", "offset"
            )
            connection.from_arrow(brief.to_arrow()).insert_into("beyond")
        self._progress("Reading the archive", 0, None)
        connection.execute(f"CREATE VIEW brief AS SELECT {_BRIEF} FROM all_records UNION ALL FROM beyond")
        connection.execute(f"CREATE TABLE seen AS SELECT DISTINCT {_IDS} FROM brief")
        self.people = find_people(given, site, self._about, self.erased, is_erasing=is_erasing)
        ids = pl.DataFrame(list(self.people.ids), {"site": pl.String, "user_id": pl.String}, orient="row")
        connection.from_arrow(ids.to_arrow()).create("theirs")

    def _about(self, ids: Collection[str]) -> list[Seen]:
        self.connection.register("asked", pa.table({"id": list(ids)}))
        query = "FROM seen WHERE user_id IN (FROM asked) OR anonymous_id IN (FROM asked)"
        return self.connection.execute(query).fetchall()


@contextmanager
def search(
    settings: Settings, given: Sequence[str], site: str | None, *, is_erasing: bool, progress: Progress = no_progress
) -> Iterator[Search]:
    found = Search(settings, progress)
    with connect(settings, table=found.table) as connection:
        found.run(connection, given, site, is_erasing)
        yield found


def checked_ids(given: Collection[object]) -> list[str]:
    """As an event would have them."""
    try:
        ids = list(map(values.identifier, given))
    except ValueError as error:
        raise WrongChoice(f"An id is wrong: {error}.") from None
    if None in ids:
        raise WrongChoice(f"Id number {ids.index(None) + 1} is empty, or is what programs print for a missing id.")
    return list(filter(None, ids))


def read_events(settings: Settings, spans: Mapping[int, range], epoch: int) -> Iterator[pl.DataFrame]:
    """Erased ones too."""
    registry = open_registry(settings)
    for records in chunks(read_records(settings, settings.topic.name, spans)):
        if len(events := decode_batch(records, epoch, registry).events):
            yield events
