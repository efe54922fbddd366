"""Saying who had not read the records that Kafka has lost."""

from collections.abc import Mapping, Sequence

from ...consumers.runtime.sources import Source
from ...consumers.store.groups import COUNTING
from .job import Reader


def losses(source: Source, readers: Sequence[Reader], read: Sequence[Mapping[int, int]]) -> tuple[str, str]:
    """What more must be done, and what is lost. `read` has how many lost records each had read, by partition."""
    most = {p: max(other.get(p, 0) for other in read) for each in read for p in each}
    archived = next((each for reader, each in zip(readers, read, strict=True) if reader.kind == "archive"), {})
    more, lost = "", "Any record that no group had read. Kafka cannot say how many there were."
    for reader, each in zip(readers, read, strict=True):
        spare = archived if reader.kind in COUNTING else {}
        if any(each.get(p, 0) < count for p, count in spare.items()):
            more += f" Then replay {reader.name}, which was behind the archive."
        if count := sum(total - max(each.get(p, 0), spare.get(p, 0)) for p, total in most.items()):
            lost += f" {reader.name} will never have {count:,} record(s) that another group read."
        if first := source.first_step(reader.name):
            lost += (
                f" Where the pipeline's topic still has them, `clickstream offsets reset {first} --to-datetime TIME` "
                f"sends them again, and {reader.name} drops those that it has had."
            )
    return more, lost
