"""The Live view and the frame around it, on counters that are worked out by hand. None of this needs Kafka."""

import duckdb
from playwright.sync_api import expect

from clickstream.common.text import ESCAPED_START
from clickstream.common.times import now_ms
from clickstream.consumers.metrics.projection import MetricsProjection
from clickstream.consumers.store import Store
from support.dashboard import downloaded, panel
from support.pipeline import apply

TYPES = ["=1+1", "+a", "-a", "@a", "'a", "＝a", "＠a", 'a,"b"', "a=b", "é"]


def test_a_download_has_every_row_exactly_and_escapes_text_as_export_does(offline, serve, page):
    event = {"site": "default", "partition": 0, "user_id": "a", "timestamp": now_ms(), "revenue": 12_345_600}
    with Store(offline) as store:
        apply(MetricsProjection(offline, store), [event | {"event_id": kind, "event_type": kind} for kind in TYPES])
    page.goto(serve(offline).url)
    head, *rows = downloaded(panel(page, "Events"))
    escape = "SELECT regexp_replace(unnest(?), ?, '''\\0')"
    assert {(row[0], row[head.index("revenue")]) for row in rows} == {
        (text, "1234.56") for (text,) in duckdb.execute(escape, [TYPES, ESCAPED_START]).fetchall()
    }
    panel(page, "Events").get_by_text("$1.23K").first.hover()
    expect(page.get_by_role("tooltip")).to_have_text("$1,234.56")
