"""Sorting more rows than memory holds."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_RUN_BYTES = 64 << 20
_PIECE_BYTES = 256 << 10
_MERGE_BYTES = 16 << 20


class DiskSort:
    """Rows are written in sorted runs, cut into pieces. To merge them takes one piece of each run in memory.

    DuckDB is no use here: with rows of a few kilobytes it runs out of memory instead of spilling.
    """

    def __init__(self, path: Path, schema: pa.Schema, keys: tuple[str, str]) -> None:
        """The two `keys` are integer columns, which together tell any two rows apart."""
        self._path, self._schema, self._keys = path, schema, keys
        self._file = pa.OSFile(str(path), "w")
        self._writer = pa.ipc.new_file(self._file, schema)
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._starts: list[tuple[int, int]] = []
        self._thread = ThreadPoolExecutor(1, "import-sort")
        self._writing: Future[None] | None = None

    def add(self, batch: pa.RecordBatch) -> None:
        self._held.append(batch)
        self._held_bytes += batch.nbytes
        if self._held_bytes >= _RUN_BYTES:
            self._end_run()

    def finish(self) -> None:
        self._end_run()
        self._wait()
        self._writer.close()
        self.close()

    def merged(self) -> Iterator[pa.RecordBatch]:
        """Pieces are read in the order of their first rows, so whatever comes before the next piece is complete."""
        order = sorted(range(len(self._starts)), key=self._starts.__getitem__)
        with pa.OSFile(str(self._path)) as file:
            reader, held, fresh = pa.ipc.open_file(file), [], 0
            for number in order:
                if fresh >= _MERGE_BYTES:
                    ready, held = self._before(held, self._starts[number])
                    yield self._sorted(ready)
                    fresh = 0
                held.append(reader.get_batch(number))
                fresh += held[-1].get_total_buffer_size()
            if held:
                yield self._sorted(held)

    def close(self) -> None:
        self._thread.shutdown()
        self._file.close()

    def _end_run(self) -> None:
        """One run is sorted and written while the next is gathered."""
        self._wait()
        if self._held:
            self._writing = self._thread.submit(self._write_run, self._held)
            self._held, self._held_bytes = [], 0

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write_run(self, batches: list[pa.RecordBatch]) -> None:
        pieces = list(cut(self._sorted(batches), _PIECE_BYTES))
        self._starts += [(piece[self._keys[0]][0].as_py(), piece[self._keys[1]][0].as_py()) for piece in pieces]
        self._writer.write_table(pa.Table.from_batches(pieces, self._schema))

    def _sorted(self, batches: list[pa.RecordBatch]) -> pa.RecordBatch:
        """The list is emptied, to free its memory early."""
        whole = pa.concat_batches(batches)
        batches.clear()
        return whole.sort_by([(key, "ascending") for key in self._keys])

    def _before(
        self, pieces: list[pa.RecordBatch], limit: tuple[int, int]
    ) -> tuple[list[pa.RecordBatch], list[pa.RecordBatch]]:
        before, after = [], []
        for piece in pieces:
            first, second = (piece[key].to_numpy() for key in self._keys)
            count = np.count_nonzero((first < limit[0]) | (first == limit[0]) & (second < limit[1]))
            before.append(piece[:count])
            if count < len(piece):
                after.append(piece[count:])
        return before, after


def cut(batch: pa.RecordBatch, size: int) -> Iterator[pa.RecordBatch]:
    """Slices of about `size` bytes, however unevenly the text is spread over the rows."""
    sizes = np.full(len(batch), 6 * batch.num_columns)
    for column in batch.columns:
        if column.type == pa.string() and column.null_count < len(column):
            sizes += pc.call_function("binary_length", [column]).fill_null(0).to_numpy()
    starts = np.flatnonzero(np.diff(sizes.cumsum() // size, prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(batch)], strict=False):
        yield batch[start:end]
