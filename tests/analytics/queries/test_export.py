import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from clickstream.analytics import export
from clickstream.common.errors import ClickstreamError
from clickstream.producers.importer import ImportOptions
from clickstream.producers.importer.run import read_files
from support import oracle

HOSTILE = (
    *("=cmd|' /C calc'!A0", "+1", "-", "@SUM(A1)", "\t=1", "\r=1", "'", "'=quoted", "＝1", " padded ", "e\u0301"),
    *('a,"b"\r\nc\rd\n\n', 'C:\\docs\\"', "\x1b[31m\u2028", "NA", "NULL", "page", "12.0", "1.2e+18", "203.0.113.9"),
)
TEXTS = ("event_id", "user_id", "anonymous_id", "event_type", "site", "url", "title", "element", "country", "source")


def imported(settings, file):
    """What `import` would send, in its order."""
    with read_files(settings, [file], ImportOptions(), lambda *_: None) as (report, staging):
        records = [record for batch in staging.in_time_order() for record in batch.to_pylist()]
    assert not report.rejected
    return records


@pytest.mark.slow
def test_an_import_of_an_export_counts_the_same(world):
    report = export(world.settings, "all.parquet")
    log = imported(world.settings, "all.parquet")
    expected = oracle.count(world.log)
    duplicates = sum(measures.pop("duplicates", 0) for key, measures in expected.items() if key[1] == "day")
    expected = {key: {m: n for m, n in measures.items() if m != "duplicates"} for key, measures in expected.items()}
    assert report["events"] == len(log) == len(world.log) - duplicates
    assert oracle.count(log) == {key: measures for key, measures in expected.items() if measures}


def test_an_export_takes_a_range_and_filters(world):
    asked = world.question(1)
    export(world.settings.replace(timezone="Asia/Tokyo"), "some", format="jsonl", **asked.arguments)
    found = [(event["event_id"], event["timestamp"]) for event in imported(world.settings, "some")]
    assert found == [(e["event_id"], e["timestamp"]) for e in asked.events if asked.in_range(e) and asked.matches(e)]


@pytest.mark.parametrize("file", ["out.csv", "out.jsonl", "out.parquet"])
def test_hostile_text_comes_back_as_it_was(archived, file):
    events = [dict.fromkeys(TEXTS, text) | {"properties": json.dumps({text: [text, 0.1]})} for text in HOSTILE]
    events += [{"revenue": revenue, "source": None} for revenue in (-12_340, 10**13 - 1, 0)]
    settings = archived(*events)

    export(settings, file)

    for back, event in zip(imported(settings, file), events, strict=True):
        assert json.loads(back["properties"] or "{}") == json.loads(event.pop("properties", "{}"))
        assert {name: back[name] for name in event} == event
    if file == "out.csv":
        with Path(file).open(newline="", encoding="utf-8") as stream:
            cells = {cell for row in csv.reader(stream) for cell in row}
        assert {cell for cell in cells if cell.startswith(tuple("=+-@\t\r＝"))} == {"-1.2340"}


def test_a_day_larger_than_a_piece_is_written_whole_and_in_order(archived, offline):
    events = [{"title": "x" * 400_000, "timestamp": 10**12 - n // 2} for n in range(50)]
    settings = archived(*events, settings=offline.replace(archive={"query_memory": "256MiB"}))
    written = []
    export(settings, "out.parquet", progress=lambda phase, done, total: written.append(done))
    assert len(written) > 1
    assert pq.read_table("out.parquet")["event_id"].to_pylist() == [f"e{n ^ 1}" for n in reversed(range(50))]


def test_a_failed_export_leaves_the_old_file(world, tmp_path):
    def fail(*_):
        raise ClickstreamError("the disk is full")

    Path("out.csv").write_text("old")
    with pytest.raises(ClickstreamError, match="disk is full"):
        export(world.settings, "out.csv", progress=fail)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.csv", "old")]
    for file, message in (("out.xlsx", "give --format"), ("no/folder.csv", "cannot be written")):
        with pytest.raises(ClickstreamError, match=message):
            export(world.settings, file)
