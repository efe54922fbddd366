from random import Random

import pyarrow as pa
import pytest

from clickstream.producers.importer import sorting

SCHEMA = pa.schema({"time": pa.int64(), "place": pa.int64(), "text": pa.string()})
TIMES = {
    "shuffled": lambda random, place: random.randrange(300),
    "equal": lambda random, place: 5,
    "rising": lambda random, place: place // 3,
    "falling": lambda random, place: -place,
}


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    for name, size in {"_RUN_BYTES": 30_000, "_PIECE_BYTES": 1000, "_MERGE_BYTES": 4000}.items():
        monkeypatch.setattr(sorting, name, size)


@pytest.mark.parametrize("order", TIMES)
def test_rows_of_many_runs_come_back_in_order_a_few_at_a_time(tmp_path, order):
    random = Random(1)
    rows = [
        {"time": TIMES[order](random, place), "place": place, "text": random.choice([None, "x" * random.randrange(99)])}
        for place in range(5000)
    ]
    sort = sorting.DiskSort(tmp_path / "rows", SCHEMA, ("time", "place"))
    for start in range(0, len(rows), 100):
        sort.add(pa.RecordBatch.from_pylist(rows[start : start + 100][::-1], SCHEMA))
    sort.finish()
    batches = list(sort.merged())
    assert [row for batch in batches for row in batch.to_pylist()] == sorted(rows, key=lambda row: row["time"])
    assert max(map(len, batches)) < 500


def test_large_rows_that_stand_together_are_cut_apart():
    batch = pa.record_batch({"text": ["x" * 1000] * 3 + [""] * 100})
    assert list(map(len, sorting.cut(batch, 1000))) == [1, 1, 101]


def test_like_rows_are_numbered_across_the_batches_of_a_merge(read):
    found = read("user,ts\n" + "a,1767225601\nb,1767225600\n" * 6000 + "c,1767225600,\n")
    assert [(user, made.split("-")[1]) for user, made in found.get("userId", "eventId")] == [
        (user, str(ordinal)) for user, count in (("b", 6000), ("c", 1), ("a", 6000)) for ordinal in range(1, count + 1)
    ]
