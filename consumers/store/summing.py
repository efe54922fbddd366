"""Summing any number of rows of the counters in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from .counters import summed

_MOST_HELD = 2_000_000
_PARTS = 256


def sums_in_parts(frames: Iterable[pl.DataFrame], key: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Each key's sums, in one of the parts. Where the keys are very many, they wait in temporary files."""
    frames = iter(frames)
    sums, has_more = _sum_some(frames, key)
    if not has_more:
        yield from sums
        return
    with TemporaryDirectory(prefix="clickstream-sums-") as folder:
        turn = 0
        while sums:
            for (part,), rows in sums.pop().group_by(pl.struct(key).hash() % _PARTS):
                Path(folder, str(part)).mkdir(exist_ok=True)
                rows.write_ipc(Path(folder, str(part), str(turn)), compat_level=pl.CompatLevel.oldest())
            (sums, _), turn = _sum_some(frames, key), turn + 1
        for part in Path(folder).iterdir():
            yield summed(pl.concat(pl.read_ipc(file.read_bytes()) for file in part.iterdir()), key)


def largest(
    frames: Iterable[pl.DataFrame], ranking: Sequence[pl.Expr], limit: int, within: Sequence[str] = ()
) -> pl.DataFrame | None:
    """The sums of the first values by the ranking, in that order: of all, or of each bucket `within`."""
    best: list[pl.DataFrame] = []
    descending = [False] * len(within) + [True] * len(ranking) + [False]
    limit = min(limit, 1 << 31)
    for sums in sums_in_parts(frames, [*within, "value"]):
        ranked = pl.concat([*best, sums]).lazy().sort(*within, *ranking, "value", descending=descending)
        kept = ranked.filter(pl.int_range(pl.len()).over(within) < limit) if within else ranked.head(limit)
        best = [kept.collect(engine="in-memory")]
    return best[0] if best else None


def _sum_some(frames: Iterator[pl.DataFrame], key: Sequence[str]) -> tuple[list[pl.DataFrame], bool]:
    """The sums of the next frames, if there are any, and whether it stopped for lack of room."""
    held: list[pl.DataFrame] = []
    for rows in frames:
        held.append(rows)
        if sum(map(len, held)) > _MOST_HELD:
            held = [summed(pl.concat(held), key)]
            if len(held[0]) > _MOST_HELD // 2:
                return held, True
    return [summed(pl.concat(held), key)] if held else [], False
