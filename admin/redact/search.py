"""Finding what the patterns match in the archive, in Kafka and in the counters."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import Any

import polars as pl

from ...analytics.personal.search import read_events
from ...common.kafka.cluster import Cluster
from ...common.process import Progress
from ...common.settings import Settings
from ...common.times import HOUR
from ...consumers.archive.rewriting import Selection, find_rows
from ...consumers.store import Store
from ...consumers.store.counters import read_counters
from ...consumers.store.generations import current_generation
from ...consumers.store.tables import MEASURES
from ...schemas.dimensions import DIMENSIONS, fields_of
from ...schemas.redaction import MARK, REDACTED, redactor_of
from ...schemas.redaction.columns import redact_columns, would_change
from ...schemas.values import NONE
from .record import Record

_EXAMPLES, _AROUND = 3, 50
# A channel is one of our own words.
_COUNTED = [name for name, row in DIMENSIONS.items() if name != "channel" and {*fields_of(row.value)} & {*REDACTED}]


@dataclass
class Found:
    count: int = 0
    hours: set[int] = field(default_factory=set)

    def add(self, times: pl.Series) -> None:
        self.count += len(times)
        self.hours.update((times // HOUR).unique())


def selection(settings: Settings) -> Selection:
    return Selection(REDACTED, partial(would_change, redactor_of(settings.redact)))


def in_archive(settings: Settings, progress: Progress) -> tuple[Found, list[dict[str, Any]]]:
    """Also each field's count, and examples as they would be, by which to tell a pattern that matches too much."""
    found, counts, examples = Found(), Counter[str](), defaultdict[str, list[str]](list)
    progress("Searching the archive", 0, None)
    for rows in find_rows(settings, selection(settings)):
        found.add(rows["timestamp"].dt.epoch("ms"))
        redacted = redact_columns(redactor_of(settings.redact), rows)
        for name in REDACTED:
            changed = redacted[name].filter(redacted[name] != rows[name])
            counts[name] += len(changed)
            examples[name] = _excerpts(examples[name], changed.unique(maintain_order=True).head(_EXAMPLES))
        progress("Searching the archive", found.count, None)
    return found, [{"field": name, "events": count, "examples": examples[name]} for name, count in (+counts).items()]


def in_kafka(settings: Settings, cluster: Cluster, last: Record, progress: Progress) -> tuple[Found, Record]:
    """Among the records since the last run with these patterns. Also the record to leave once they are counted."""
    topic, redactor, found, read = cluster.topic(settings.topic.name), redactor_of(settings.redact), Found(), 0
    held = cluster.held(topic.name, topic.partitions)
    searched = sha256(repr((topic.id, sorted(settings.redact))).encode()).hexdigest()
    starts = last.ends if last.searched == searched else {}
    spans = {p: range(max(span.start, starts.get(p, 0)), span.stop) for p, span in held.items()}
    for events in read_events(settings, spans, 0):
        found.add(events["timestamp"].filter(would_change(redactor, events)))
        progress("Searching Kafka", read := read + len(events), sum(map(len, spans.values())))
    return found, Record(searched=searched, ends={p: span.stop for p, span in held.items()})


def in_counters(settings: Settings, store: Store) -> Found:
    """The distinct values of the metrics. They show what a store from an older backup has, or the archive lacks."""
    redactor, values, hours = redactor_of(settings.redact), set[tuple[str, str]](), set[int]()
    with store.snapshot(long=True) as connection:
        if not (served := current_generation(connection, settings.group("metrics"))):
            return Found()
        for name in _COUNTED:
            for rows in read_counters(connection, served.id, "hour", name, ["bucket", "value", *MEASURES]):
                rows = rows.filter(pl.any_horizontal(pl.col(MEASURES) != 0), pl.col("value") != NONE)
                rows = rows.filter(would_change(redactor, rows.select(title=pl.col("value").cast(pl.String))))
                values.update((name, value) for value in rows["value"].unique())
                hours.update((start + part) // HOUR for start in rows["bucket"].unique() for part in (0, HOUR - 1))
    return Found(len(values), hours)


def _excerpts(earlier: list[str], texts: Iterable[str]) -> list[str]:
    def excerpt(text: str) -> str:
        start, end = max((at := text.find(MARK)) - _AROUND, 0), at + len(MARK) + _AROUND
        return "…" * bool(start) + text[start:end] + "…" * bool(text[end:])

    return list(dict.fromkeys([*earlier, *map(excerpt, texts)]))[:_EXAMPLES]
