"""Made ids are stored for ever: if one changed, a file imported again would count twice."""

import io
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq

LOG = '203.0.113.1 - - [01/Jan/2026:00:00:00 +0000] "GET /a HTTP/1.1" 200 12 "-" "curl/8"\n'


def test_a_made_id_is_the_hash_of_the_row_and_its_ordinal(read):
    digest = "f5949460e331c91a84b3eddc723a8a96"  # XXH3-128 of page=/café␀ts=1767225600␀userid=a
    found = read("User ID,ts,page,empty,ip\n" + "a,1767225600,/café,,203.0.113.1\n" * 2)
    assert found.get("eventId") == [f"{digest}-1", f"{digest}-2"]


def test_the_id_of_a_row_with_nested_values(read):
    # cart={"a":null,"b":[1.5,"é"]}␀new=true␀ts=1767225600␀userid=7
    found = read('{"user_id": 7, "ts": 1767225600, "new": true, "cart": {"b": [1.50, "é"], "a": null}}')
    assert found.get("eventId") == ["91fe3734405b6cadb4cd5cf07bc69d68-1"]


def test_the_ids_of_a_log_line(read, offline):
    # The visitor is BLAKE2b-96 of 203.0.113.1␀curl/8 under SHA-256 of the key. The row is
    # bytes=12␀method=GET␀status=200␀timestamp=2026-01-01T00:00:00+0000␀url=/a␀useragent=curl/8␀visitor=…
    found = read(LOG, settings=offline.replace(visitor_key="key"))
    assert found.get("userId", "eventId") == [("f5f1dfe14b03835cb7862765", "f519e5756c1882fa639edd4d6e4bf4b6-1")]


def test_an_id_in_the_file_is_kept(read):
    assert read("event_id,user,ts\n" + "007,a,1767225600\n" * 2).get("eventId") == ["007", "007"]


def test_a_file_that_has_grown_keeps_its_ids(read):
    before = read(LOG * 2).get("eventId")
    both = read(LOG * 2, LOG.replace("00:00:00", "00:00:01") + LOG * 3).get("eventId")
    assert both[:2] == both[2:4] == before
    assert len(set(both)) == 4


def test_the_ids_of_typed_columns(read):
    # at=2026-01-01T00:00:00.250000+00:00␀new=true␀price=1.5␀userid=7
    file = io.BytesIO()
    row = {"user_id": 7, "at": datetime(2026, 1, 1, 0, 0, 0, 250_000, UTC), "new": True, "price": 1.5}
    pq.write_table(pa.Table.from_pylist([row]), file)
    assert read(file.getvalue(), columns={"timestamp": "at"}).get("eventId") == ["45b2fa655a4ab9f8e3ee950dc62b9e26-1"]


def test_the_id_of_a_row_whose_names_begin_alike(read):
    # a1=say "x"␀a=NULL␀ab={"b": 1}␀ts=2026-01-01T00:00:00Z␀user=12.0
    found = read('user,ts,ab,a,A 1\n12.0,2026-01-01T00:00:00Z,"{""b"": 1}",NULL,"say ""x"""\n')
    assert found.get("eventId") == ["1b4d98c9d5ba0271fafc1b80a9c4a5c7-1"]


def test_rows_are_alike_only_if_their_users_are(read):
    found = read("ip,ts\n" + "203.0.113.1,1767225600\n203.0.113.2,1767225600\n" * 2, columns={"userId": "ip"})
    assert [made[-2:] for made in found.get("eventId")] == ["-1", "-1", "-2", "-2"]


def test_like_rows_are_numbered_in_file_order_whatever_their_times(read):
    found = read("user,ts,TS\na,1767225601,1767225600\na,1767225600,1767225601\n", columns={"timestamp": "ts"})
    assert [made[-2:] for made in found.get("eventId")] == ["-2", "-1"]
