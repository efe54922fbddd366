"""Other tools' exports, with no options, in each form that their warehouses give."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clickstream.producers.importer import ImportOptions, run
from clickstream.producers.importer.convert import Converter
from clickstream.producers.importer.layouts import recognise
from clickstream.producers.importer.mapping import choose_columns
from clickstream.producers.importer.table import nested_columns
from clickstream.producers.importer.visitors import Visitors
from clickstream.schemas.dimensions import agents

NEW_YEAR = 1_767_225_600_000
AGENT, REFERRER = "Mozilla/5.0 (X11; Linux)", "https://search.example/"
PAGE, TAGGED = "https://a.example/tea", "https://a.example/tea?utm_source=news&utm_medium=email"
TIMES = [f"2026-01-01 00:00:0{second}.000" for second in range(4)]
ECOMMERCE = "iglu:com.snowplowanalytics.snowplow.ecommerce"


def as_json_lines(rows):
    return "\n".join(map(json.dumps, rows))


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in rows for name in row}))
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in row.items()} for row in rows)
    return text.getvalue()


def as_parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_struct_array(pa.array(rows)), file)
    return file.getvalue()


def flat(row, start=""):
    found = {}
    for name, value in row.items():
        found |= flat(value, f"{start}{name}.") if isinstance(value, dict) else {start + name: value}
    return found


def visit(common, *rows, time):
    """An anonymous view, and then a signed-in checkout, order and refund."""
    return [common | row | time(second) for second, row in enumerate(rows)]


def params(**given):
    return [{"key": key, "value": {"string_value": value, "int_value": None}} for key, value in given.items()]


def described(schema, data):
    return {"schema": f"{schema}/jsonschema/1-0-0", "data": data}


def action(kind, entity, **data):
    return {
        **{"event": "unstruct", "event_name": "snowplow_ecommerce_action", "user_id": "ann"},
        "unstruct_event": json.dumps(described("iglu:a/b", described(f"{ECOMMERCE}/snowplow_ecommerce_action", kind))),
        "contexts": json.dumps(described("iglu:a/c", [described(f"{ECOMMERCE}/{entity}", data)])),
    }


def shredded(kind, entity, **data):
    return {
        **{"event": "unstruct", "event_name": "snowplow_ecommerce_action", "user_id": "ann"},
        "UNSTRUCT_EVENT_COM_SNOWPLOWANALYTICS_SNOWPLOW_ECOMMERCE_SNOWPLOW_ECOMMERCE_ACTION_1": kind,
        f"contexts_com_snowplowanalytics_snowplow_ecommerce_{entity}_1_0_0": [data],
    }


def snowplow(make):
    return visit(
        {"app_id": "shop", "domain_userid": "d", "network_userid": "n", "collector_tstamp": "2026-01-01 09:00:00"},
        {"event": "page_view", "page_urlhost": "a.example", "page_urlpath": "/tea", "refr_urlhost": "search.example"}
        | {"mkt_source": "news", "mkt_medium": "email"},
        make({"type": "trns_error"}, "transaction", revenue=25.5),
        make({"type": "transaction"}, "transaction", revenue=25.5),
        make({"type": "refund"}, "refund", refund_amount=10),
        time=lambda second: {"derived_tstamp": TIMES[second]},
    )


ANN = {"user_id": "ann"}
GA4 = visit(
    {"user_pseudo_id": "d", "traffic_source": {"source": "first", "medium": "ever"}},
    {"event_name": "page_view", "event_params": params(page_location=PAGE, page_referrer=REFERRER)}
    | {"collected_traffic_source": {"manual_source": "news", "manual_medium": "email"}},
    ANN | {"event_name": "begin_checkout", "event_params": params(value="25.5"), "event_value_in_usd": 25.5},
    ANN | {"event_name": "purchase", "ecommerce": {"purchase_revenue": 25.5}},
    ANN | {"event_name": "refund", "ecommerce": {"refund_value_in_usd": 10.0}},
    time=lambda second: {"event_timestamp": (NEW_YEAR + 1000 * second) * 1000},
)
GA4_TABLE = [
    {name.replace(".", "_"): value for name, value in flat(row).items() if name != "event_params"}
    | {f"param_{item['key']}": item["value"]["string_value"] for item in row.get("event_params", [])}
    for row in GA4
]
TAGS = {"utm_source": "news", "utm_medium": "email"}
MIXPANEL = [
    {"event": name, "properties": {"time": NEW_YEAR // 1000 + second, "$device_id": "d", "$insert_id": name} | more}
    for second, (name, more) in enumerate(
        {
            "$mp_web_page_view": {"distinct_id": "$device:d", "$current_url": TAGGED, "$referrer": REFERRER},
            "Checkout": {"distinct_id": "ann", "$user_id": "ann", "$referrer": "$direct"},
            "Order": {"distinct_id": "ann", "revenue": 25.5},
            "Refund": {"distinct_id": "ann", "revenue": -10},
        }.items()
    )
]
MIXPANEL_TABLE = [
    {"event_name": row["event"], "time": f"{TIMES[second]} UTC", "insert_id": row["event"], "device_id": "d"}
    | {"distinct_id": row["properties"]["distinct_id"], "properties": row["properties"]}
    for second, row in enumerate(MIXPANEL)
]
AMPLITUDE = visit(
    {"device_id": "d", "amplitude_id": 7, "event_id": 0},
    {"event_type": "[Amplitude] Page Viewed"}
    | {"event_properties": {"[Amplitude] Page URL": PAGE, "referrer": REFERRER} | TAGS},
    ANN | {"event_type": "Checkout", "event_properties": {"price": 25.5}},
    ANN | {"event_type": "revenue_amount", "event_properties": {"$price": 8.5, "$quantity": 3}},
    ANN | {"event_type": "revenue_amount", "event_properties": {"$revenue": 10, "$revenueType": "refund"}},
    time=lambda second: {"event_time": TIMES[second], "uuid": f"u{second}"},
)
POSTHOG = visit(
    {"distinct_id": "ann", "elements_chain": ""},
    {"event": "$pageview", "distinct_id": "d"}
    | {"properties": {"$device_id": "d", "$current_url": TAGGED, "$referrer": REFERRER}},
    {"event": "$identify", "properties": {"$anon_distinct_id": "d", "$device_id": "older", "$referrer": "$direct"}},
    {"event": "order", "properties": {"$device_id": "d", "revenue": 25.5}},
    {"event": "refund", "properties": {"$device_id": "d", "revenue": -10}},
    time=lambda second: {"timestamp": TIMES[second], "uuid": f"u{second}"},
)
SEGMENT = visit(
    {"anonymousId": "d", "userId": "ann", "type": "track"},
    {"type": "page", "userId": None, "name": "Tea"}
    | {"context": {"page": {"url": PAGE, "referrer": REFERRER}, "campaign": {"source": "news", "medium": "email"}}},
    {"event": "Checkout Started", "name": "Not a screen", "properties": {"revenue": 25.5}},
    {"event": "Order Completed", "properties": {"total": 25.5}},
    {"event": "Order Refunded", "properties": {"total": 10}},
    time=lambda second: {"timestamp": TIMES[second], "messageId": f"u{second}"},
)
SEGMENT_TABLE = visit(
    {"anonymous_id": "d", "user_id": "ann", "received_at": "2026-01-01 09:00:00", "message_id": None},
    {"user_id": None, "url": PAGE, "context_page_url": PAGE, "search": TAGGED[len(PAGE) :], "referrer": REFERRER},
    {"event": "checkout_started", "event_text": "Checkout Started", "revenue": 25.5, "message_id": "m"},
    {"event": "order_completed", "event_text": "Order Completed", "revenue": 25.5, "total": 30, "message_id": "m"},
    {"event": "order_refunded", "event_text": "Order Refunded", "total": -10},
    time=lambda second: {"timestamp": TIMES[second], "id": f"u{second}"},
)
UMAMI = visit(
    {"website_id": "w", "session_id": "d", "visit_id": "v", "event_type": 2, "distinct_id": "ann"},
    {"event_type": 1, "distinct_id": None, "hostname": "a.example", "url_path": "/tea"}
    | {"url_query": "utm_source=news&utm_medium=email", "referrer_domain": "search.example"},
    {"event_name": "checkout"},
    {"event_name": "order", "revenue": 25.5},
    {"event_name": "refund", "revenue": -10},
    time=lambda second: {"created_at": TIMES[second], "event_id": f"u{second}"},
)
EXPORTS = {
    **{"ga4": GA4, "ga4 table": GA4_TABLE, "mixpanel": MIXPANEL, "mixpanel table": MIXPANEL_TABLE},
    **{"amplitude": AMPLITUDE, "posthog": POSTHOG, "segment": SEGMENT, "segment table": SEGMENT_TABLE},
    **{"snowplow": snowplow(action), "snowplow table": snowplow(shredded), "umami": UMAMI},
}
FORMS = {
    "JSON Lines": as_json_lines,
    "CSV with JSON in cells": as_csv,
    "flat CSV": lambda rows: as_csv(list(map(flat, rows))),
    "Parquet": as_parquet,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.slow
def test_an_export_gives_its_visit(read, offline, monkeypatch, name, form):
    content, settings = FORMS[form](EXPORTS[name]), offline.replace(timezone="Asia/Tokyo")
    found = read(content, settings=settings)
    assert found.get("userId", "anonymousId", "timestamp", "url", "referrer", "revenue") == [
        ("d", "d", NEW_YEAR, TAGGED, REFERRER, None),
        ("ann", "d", NEW_YEAR + 1000, None, None, None),
        ("ann", "d", NEW_YEAR + 2000, None, None, 255_000),
        ("ann", "d", NEW_YEAR + 3000, None, None, -100_000),
    ]
    assert [kind == "page_view" for kind in found.get("eventType")] == [True, False, False, False]
    assert len(set(found.get("eventId"))) == 4
    assert (found.report.layouts, found.report.warnings) == ({"clicks-0": name.split()[0]}, [])
    monkeypatch.setattr(run, "fits_columns", lambda *_: False)
    assert read(content, settings=settings, layout=name.split()[0]).events == found.events


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("amplitude", {"device_id": "d", "event_id": 0, "event_type": "[Amplitude] Page Viewed", "event_time": 1}),
        ("mixpanel", {"Distinct ID": "$device:d", "Event Name": "$mp_web_page_view", "Time": 1}),
        ("posthog", {"distinct_id": "d", "event": "$pageview", "timestamp": 1}),
        ("snowplow", {"domain_userid": "d", "event": "page_view", "dvce_created_tstamp": 1}),
        ("umami", {"session_id": "d", "event_type": "1", "url_path": "/", "created_at": 1}),
    ],
)
def test_an_export_that_is_cut_down_is_still_known(read, name, row, form):
    found = read(FORMS[form]([{key: time if value == 1 else value for key, value in row.items()} for time in TIMES]))
    assert (found.get("userId", "eventType"), found.report.layouts) == ([("d", "page_view")] * 4, {"clicks-0": name})
    assert len(set(found.get("eventId"))) == 4


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "sale",
    [
        lambda order: {"user_pseudo_id": "d", "event_name": "purchase", "value": 5, "transaction_id": order},
        lambda order: {"event_text": "Order Completed", "total": 5, "order_id": order},
        lambda order: {"domain_userid": "d", "event": "transaction", "tr_total": 5, "tr_orderid": order},
    ],
    ids=["ga4", "segment", "snowplow"],
)
def test_an_order_that_is_reported_again_is_a_copy_of_its_earliest_report(read, sale, form):
    reports = [("ann", "a", 9), ("ann", "a", 1), ("ann", "b", 2), ("bob", "a", 3), ("ann", None, 4), ("ann", None, 5)]
    rows = [
        sale(order) | {"user_id": user} | dict.fromkeys(("timestamp", "derived_tstamp"), f"2026-01-0{day} 00:00:00")
        for user, order, day in reports
    ]
    found = read(FORMS[form](rows)).get("eventId", "timestamp", "revenue")
    assert found == [*read(FORMS[form](rows[1:])).get("eventId", "timestamp", "revenue"), found[0]]
    assert [revenue for _, _, revenue in set(found)] == [50_000] * 5


def test_refunds_and_purchases_without_a_transaction_id_each_count(read):
    refund = GA4[3] | {"ecommerce": {"refund_value": 1, "transaction_id": "a"}}
    unnamed = GA4[2] | {"ecommerce": {"purchase_revenue": 5, "transaction_id": "(not set)"}}
    assert len(set(read(as_json_lines([refund, unnamed] * 2)).get("eventId"))) == 4


def test_a_column_of_hosts_puts_no_address_into_a_url(read):
    found = read(json.dumps(UMAMI[0] | {"hostname": "192.0.2.9", "referrer_domain": "192.0.2.8"}))
    assert found.get("referrer") == ["https://address.invalid/"]
    assert "192.0.2" not in str(found.events)


def test_a_wide_table_with_a_header_is_not_snowplows(read):
    header, row = ["user", "ts", *(f"c{n}" for n in range(129))], ["ann", "1767225600", *["x"] * 129]
    assert read("\t".join(header) + "\n" + "\t".join(row)).get("userId") == ["ann"]


def test_umamis_types_are_numbers(read):
    found = read(as_csv([UMAMI[0] | {"event_type": number} for number in ("1.0", "5", "about 1")]))
    assert (found.get("eventType"), len(found.rejects)) == (["page_view", "performance"], 1)


def test_a_screen_of_segments_is_a_page_on_a_phone(read):
    context = {"os": {"name": "iOS", "version": "18.1"}, "page": {"url": "shop://tea?utm_source=push"}}
    ((url, agent),) = read(json.dumps(SEGMENT[0] | {"type": "screen", "context": context})).get("url", "userAgent")
    assert (url, agents.client(agent).device) == ("Tea?utm_source=push", "Mobile")


def test_snowplows_enriched_events_have_no_header(read):
    def enriched(cells):
        common = {1: "shop", 4: TIMES[1], 16: "d", 19: "DE", 30: PAGE, 31: '"Tea', 78: AGENT, 125: TIMES[0]}
        return "\t".join((common | cells).get(place, "") for place in range(1, 132)) + "\n"

    view = json.dumps(
        described("iglu:a/b", described("iglu:com.snowplowanalytics.mobile/screen_view", {"name": "Cart"}))
    )
    session = json.dumps(described("iglu:a/c", [described("iglu:a/client_session", {"userId": "phone"})]))
    rows = [
        {6: "struct", 55: "play", 127: "event"},
        {6: "transaction", 13: "ann", 62: "1.234", 109: "EUR", 127: "transaction"},
        {6: "unstruct", 16: "", 30: "", 53: session, 59: view, 127: "screen_view"},
    ]
    found = read("".join(map(enriched, rows)))
    assert found.get("eventType", "userId", "url", "revenue", "currency") == [
        ("play", "d", PAGE, None, None),
        ("transaction", "ann", PAGE, 12_340, "EUR"),
        ("page_view", "phone", "Cart", None, None),
    ]
    assert set(found.get("timestamp", "title", "userAgent", "country")) == {(NEW_YEAR, '"Tea', AGENT, "DE")}


@pytest.mark.parametrize(("currency", "expected"), [("USD", 110_000), ("EUR", 100_000)])
def test_google_has_an_amount_in_two_currencies(read, offline, currency, expected):
    row = GA4[2] | {"event_params": params(currency="EUR")}
    row["ecommerce"] = {"purchase_revenue": 10, "purchase_revenue_in_usd": 11}
    found = read(json.dumps(row), settings=offline.replace(currency=currency))
    assert found.get("revenue", "currency") == [(expected, currency)]
    assert found.get("properties")[0]["currency"] == "EUR"


def test_a_source_that_google_took_from_the_referrer_is_no_campaign(read):
    row = GA4[0] | {"collected_traffic_source": {"manual_source": "search", "manual_medium": "organic"}}
    assert read(json.dumps(row)).get("url") == [PAGE]


def test_countries_are_given_by_their_codes(read):
    names = ["Germany", "United Kingdom", "Côte d’Ivoire", "Bosnia and Herzegovina", "Namibia", "(not set)", "Atlantis"]
    found = read(as_json_lines(GA4[0] | {"geo": {"country": name}} for name in names))
    assert found.get("country") == ["DE", "GB", "CI", "BA", "NA", None, "Atlantis"]


def google(category, system, browser):
    return GA4[0] | {"device": {"category": category, "operating_system": system, "web_info": {"browser": browser}}}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (google("desktop", "Windows", "Edge"), ("Edge", "Windows", "Desktop")),
        (google("desktop", "Macintosh", "Safari"), ("Safari", "Mac OS X", "Desktop")),
        (google("desktop", "Chrome OS", "Chrome"), ("Chrome", "Chrome OS", "Desktop")),
        (google("desktop", None, None), ("Other", "Other", "Desktop")),
        (google("mobile", "iOS", "Safari"), ("Mobile Safari", "iOS", "Mobile")),
        (google("mobile", "Android", "Samsung Internet"), ("Samsung Internet", "Android", "Mobile")),
        (google("tablet", "Android", "Chrome"), ("Chrome", "Android", "Tablet")),
        (google("tablet", "iOS", "Safari"), ("Mobile Safari", "iOS", "Tablet")),
        (UMAMI[0] | {"device": "laptop", "os": "Linux", "browser": "firefox"}, ("Firefox", "Linux", "Desktop")),
        (
            AMPLITUDE[0] | {"device_family": "Android", "os_name": "Chrome Mobile"},
            ("Chrome Mobile", "Android", "Mobile"),
        ),
    ],
)
def test_the_names_of_a_browser_and_a_device_give_those_dimensions(read, row, expected):
    assert agents.client(*read(json.dumps(row)).get("userAgent")) == expected


def test_a_file_that_the_usual_names_fit_keeps_its_ids_and_a_copy_counts_once(read):
    text = as_json_lines(POSTHOG)
    before = read(text, layout="none").get("userId", "eventId")
    assert read(f"{text}\n{text}").get("userId", "eventId") == [pair for pair in before for _ in range(2)]
    assert read(as_json_lines(MIXPANEL)).get("eventId") == [row["event"] for row in MIXPANEL]


def test_map_wins_over_a_layout_and_reaches_into_packed_columns(read):
    found = read(as_csv(GA4), columns={"userId": "user_pseudo_id", "element": "event_params.value"})
    assert found.get("userId", "element")[:2] == [("d", None), ("d", "25.5")]


@pytest.mark.parametrize(
    "columns",
    [
        *(f"user_id,{device}" for device in ("device_id", "client_id", "anonymous_id", "visitor_id", "anon_id")),
        *("customer_id,visitorId", "user_id,distinct_id", "visitor_id,device_id", "username,cookie_id"),
    ],
)
def test_an_empty_user_gives_way_to_the_device(read, columns):
    found = read(f"{columns},ts\n,d,1767225600\nann,d,1767225601\nNULL,d,1767225602\n")
    assert found.get("userId", "anonymousId") == [("d", "d"), ("ann", "d"), ("d", "d")]


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([{"user": n % 2, "url": "/"} for n in range(12)], ["every row is a page view"]),
        ([{"user": n % 2, "event": "a"} for n in range(12)], ["No row has a URL"]),
        ([{"user": 1, "event": "a", "url": "/"}] * 12, ["Every row is of one visitor"]),
        ([{"user": n, "event": "a", "url": "/"} for n in range(12)], ["Every row is a visitor of its own"]),
        ([{"user": n // 11, "event": "a", "url": "/"} for n in range(12)], []),
    ],
)
@pytest.mark.parametrize("form", [as_csv, as_json_lines])
def test_an_import_says_when_it_has_guessed_much(read, caplog, form, rows, said):
    warnings = read(form([row | {"ts": NEW_YEAR} for row in rows])).report.warnings
    assert len(warnings) == len(said)
    assert all(words in warning and warning in caplog.text for words, warning in zip(said, warnings, strict=True))


@pytest.mark.parametrize("name", EXPORTS)
def test_a_value_of_any_type_costs_at_most_its_row(read, name):
    odd = [[], [1, {"key": {}}], {"data": [1, None], "a": {}}, "{", "[[]]", True, 1e30, "NaN"]

    def spoiled(row):
        for key, value in row.items():
            yield from (row | {key: other} for other in [*odd, *(spoiled(value) if isinstance(value, dict) else ())])

    rows = [changed for row in EXPORTS[name] for changed in spoiled(row)]
    found = read(as_json_lines(rows), layout=name.split()[0])
    assert len(found.events) + len(found.rejects) == len(rows)
    assert len(found.events) > len(rows) / 3


def test_a_layout_needs_no_file(offline):
    record = SEGMENT[3]
    columns = nested_columns([record])
    fields = choose_columns(columns, {"element": "event"}, recognise(columns))
    event = Converter(fields, ImportOptions(), offline, Visitors(offline)).convert(record)
    assert (event["user_id"], event["revenue"], event["element"]) == ("ann", -100_000, "Order Refunded")
