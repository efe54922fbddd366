import gzip
import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.pipeline import cli_json

NEW_YEAR = 1_767_225_600_000
ROWS = [
    {"visitorid": "007", "ts": "2026-01-01T00:00:00Z", "event": "pageview", "url": "/a", "revenue": None, "sku": "é"},
    {"visitorid": "b", "ts": "2026-01-01T00:00:01Z", "event": "buy", "url": "/b", "revenue": 19.99, "sku": None},
]
CSV = "visitorid,ts,event,url,revenue,sku\n007,1767225600,pageview,/a,,é\nb,1767225601,buy,/b,19.99,\n"


def parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


FILES = {
    "CSV": CSV.encode(),
    "TSV": CSV.replace(",", "\t").encode(),
    "JSON": json.dumps(ROWS).encode(),
    "indented JSON": json.dumps(ROWS, indent=2).encode(),
    "JSON in an envelope": json.dumps({"events": ROWS}, indent=2).encode(),
    "JSON Lines": "\n".join(map(json.dumps, ROWS)).encode(),
    "Parquet": parquet(ROWS),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_events(read, name, pack):
    assert read(pack(FILES[name])).get("userId", "timestamp", "eventType", "url", "revenue", "properties") == [
        ("007", NEW_YEAR, "page_view", "/a", None, {"sku": "é"}),
        ("b", NEW_YEAR + 1000, "buy", "/b", 199_900, {}),
    ]


def test_standard_input_is_read_and_the_mapping_is_shown(offline):
    report = cli_json(offline, "import", "-", "--dry-run", input="User ID;Time\na;1767225600\n")
    assert (report["read"], report["sent"], report["skipped"], report["rejected"]) == (1, 1, 0, 0)
    assert report["mappings"] == {"standard input": {"userId": "User ID", "timestamp": "Time"}}


def test_parquet_keeps_its_types(read):
    row = {"user": {"id": 2**63 - 1}, "time": datetime(2026, 1, 1, tzinfo=UTC), "revenue": Decimal("1.234"), "n": [1]}
    (event,) = read(parquet([row])).events
    assert (event["userId"], event["timestamp"], event["revenue"]) == ("9223372036854775807", NEW_YEAR, 12_340)
    assert event["properties"]["n"] == [1]


def test_an_id_that_parquet_holds_as_a_rounded_float_is_rejected(read):
    found = read(parquet([{"user": 12.0, "ts": NEW_YEAR}, {"user": 1e18, "ts": NEW_YEAR}]))
    assert found.get("userId") == ["12"]
    assert [(row["line"], "lost digits" in row["reason"]) for row in found.rejects] == [(2, True)]


def test_a_json_array_is_read_past_its_first_block(read):
    rows = [{"user": number, "ts": NEW_YEAR, "note": "x" * 10_000} for number in range(250)]
    assert read(json.dumps(rows, indent=1)).get("userId") == list(map(str, range(250)))


def test_a_segment_export_is_recognised(read):
    rows = [
        {"type": "page", "anonymousId": "a", "timestamp": NEW_YEAR, "context": {"page": {"url": "/a"}}},
        {"type": "track", "event": "Buy", "userId": 0, "timestamp": NEW_YEAR, "properties": {"revenue": 3}},
    ]
    assert read("\n".join(map(json.dumps, rows))).get("userId", "eventType", "url", "revenue") == [
        ("a", "page_view", "/a", None),
        ("0", "Buy", None, 30_000),
    ]


def test_a_row_with_no_type_is_an_imported_page_view(read):
    found = read("user,ts\na,1767225600\n")
    assert found.get("eventType", "origin", "site") == [("page_view", "import", "default")]


@pytest.mark.parametrize("host", ["shop.example", "https://shop.example/"])
def test_options_choose_columns_site_and_host(read, host):
    columns = {"userId": "who", "timestamp": "day+clock", "eventType": ""}
    found = read("who,day,clock,type,page\na,2026-01-01,00:00:01,x,/a\n", columns=columns, site="shop", host=host)
    assert found.get("userId", "timestamp", "eventType", "site", "url", "properties") == [
        ("a", NEW_YEAR + 1000, "page_view", "shop", "https://shop.example/a", {"type": "x"})
    ]


def test_a_field_can_be_mapped_to_the_first_of_several_columns_with_a_value(read):
    found = read("a,b,ts\nann,x,1772445600\n,bob,1772445601\n", columns={"userId": "a|b"})
    assert found.get("userId") == ["ann", "bob"]
