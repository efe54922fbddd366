"""A set of positions in the log, whose rows are still to be found."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from ...consumers.archive.table import POSITION
from ...consumers.runtime.positions import OffsetRange


class Holes:
    """It takes a byte for each offset between a partition's first hole and its last."""

    def __init__(self, spans: Iterable[OffsetRange]) -> None:
        by_partition: dict[tuple[int, int], list[OffsetRange]] = {}
        for span in spans:
            if span.start < span.end:
                by_partition.setdefault((span.epoch, span.partition), []).append(span)
        self._masks: dict[tuple[int, int], tuple[int, np.ndarray]] = {}
        for key, its in sorted(by_partition.items()):
            first = min(span.start for span in its)
            self._masks[key] = first, np.zeros(max(span.end for span in its) - first, bool)
            for span in its:
                self._part(span)[:] = True

    def __len__(self) -> int:
        return sum(int(np.count_nonzero(mask)) for _, mask in self._masks.values())

    def fill(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows that fall in a hole, which is then no longer one."""
        wanted = np.zeros(len(rows), bool)
        for key, part in rows.select(POSITION).with_row_index().group_by("epoch", "partition"):
            if key in self._masks:
                first, mask = self._masks[key]
                index, at = part.filter(pl.col("offset").is_between(first, first + len(mask) - 1))["index", "offset"]
                wanted[index.to_numpy()] = mask[at.to_numpy() - first]
                mask[at.to_numpy() - first] = False
        return rows.filter(wanted)

    def drop(self, spans: Iterable[OffsetRange]) -> None:
        for span in spans:
            if (span.epoch, span.partition) in self._masks:
                self._part(span)[:] = False

    def spans(self, most: int) -> Iterator[OffsetRange]:
        """At most so many in each partition. Beyond that, the nearest are joined, with what lies between them."""
        for (epoch, partition), (first, mask) in self._masks.items():
            edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)) + first
            starts, ends = edges[::2], edges[1::2]
            breaks = np.sort(np.argsort(ends[:-1] - starts[1:])[: most - 1])
            for start, end in zip([*starts[:1], *starts[breaks + 1]], [*ends[breaks], *ends[-1:]], strict=True):
                yield OffsetRange(epoch, partition, int(start), int(end))

    def _part(self, span: OffsetRange) -> np.ndarray:
        first, mask = self._masks[span.epoch, span.partition]
        return mask[max(span.start - first, 0) : max(span.end - first, 0)]
