import copy
import decimal
import inspect
import os
import pickle
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import StrEnum
from types import MappingProxyType
from uuid import UUID

import pytest
from pydantic import ValidationError, field_validator

from clickstream.schemas import ClickEvent, decode, encode, values
from clickstream.schemas.privacy import Privacy
from clickstream.schemas.wire.codec import to_record

NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)


def event(**fields):
    return ClickEvent(**{"user_id": "u"} | fields)


def test_only_a_user_is_needed():
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    first, second = event(), event()
    assert (first.event_type, first.site, first.origin, first.properties) == ("page_view", "default", "live", {})
    assert before <= first.timestamp <= first.received_at <= datetime.now(UTC)
    assert UUID(first.event_id) != UUID(second.event_id)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (0, "0"),
        (100, "100"),
        (12.0, "12"),
        (1e22, "10000000000000000000000"),
        (2**64 + 1, "18446744073709551617"),
        (Decimal("1.50"), "1.5"),
        ("007", "007"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    ],
)
def test_ids_become_exact_text(given, expected):
    made = ClickEvent(user_id=given, anonymous_id=given, event_id=given)
    assert (made.user_id, made.anonymous_id, made.event_id) == (expected,) * 3


@pytest.mark.parametrize("missing", [None, "", "undefined", "null", "None", "[object Object]", float("nan")])
def test_what_programs_print_for_nothing_is_no_id(missing):
    assert ClickEvent(user_id=missing, anonymous_id="anon").user_id == "anon"
    assert event(anonymous_id=missing).anonymous_id is None
    assert UUID(event(event_id=missing).event_id).version == 4
    with pytest.raises(ValidationError, match="neither a userId nor an anonymousId"):
        ClickEvent(user_id=missing)


def test_the_signed_in_id_wins_under_either_spelling():
    assert ClickEvent(userId="u", anonymousId="a").user_id == ClickEvent(user_id="u", anonymous_id="a").user_id == "u"


@pytest.mark.parametrize(
    "given",
    [
        datetime(2026, 1, 1, 5, 30, 0, 123_999, timezone(timedelta(hours=5.5))),
        "2025-12-31T19:00:00.123-05:00",
        1767225600.123,
        1767225600123,
        1767225600123999,
        1767225600123999999,
        "1767225600.123",
        "1767225600123999",
    ],
)
def test_times_become_utc_milliseconds(given):
    made = event(timestamp=given)
    assert made.timestamp.isoformat() == "2026-01-01T00:00:00.123000+00:00"
    assert to_record(made)["timestamp"] == 1767225600123


@pytest.mark.parametrize(
    ("amount", "units"),
    [
        (19.99, 199_900),
        (0.1 + 0.2, 3000),
        (0, 0),
        ("-5", -50_000),
        (Decimal("0.00015"), 2),
        (Decimal("0.00025"), 2),
        (10**9, 10**13),
        (-(10**9), -(10**13)),
    ],
)
def test_revenue_is_kept_in_ten_thousandths(amount, units):
    made = event(revenue=amount)
    assert (to_record(made)["revenue"], made.revenue * 10_000, made.properties) == (units, units, {})


@pytest.mark.parametrize(
    ("amount", "kept"), [(10**9 + 1, 10**9 + 1), (-1e300, -1e300), (float("inf"), "inf"), (Decimal("NaN"), "NaN")]
)
def test_revenue_that_cannot_be_summed_moves_to_the_properties(amount, kept):
    made = event(revenue=amount, properties={"sku": "a"})
    assert (made.revenue, made.properties) == (None, {"sku": "a", "revenue": kept})


def test_the_applications_decimal_precision_changes_nothing():
    with decimal.localcontext(prec=3):
        made = decode(encode(event(revenue="1234.56", timestamp=1767225600.0)))
    assert (made.revenue, made.timestamp) == (Decimal("1234.56"), NEW_YEAR)


def test_text_is_repaired_wherever_it_stands():
    broken, repaired = "a\x00é\ud83d😀", "a\ufffdé\ufffd😀"
    names = ["event_id", "event_type", "user_id", "anonymous_id", "site", "url", "title", "user_agent"]
    made = decode(encode(ClickEvent(**dict.fromkeys(names, broken), properties={broken: [broken]})))
    assert {getattr(made, name) for name in names} == {repaired}
    assert made.properties == {repaired: [repaired]}


def test_properties_become_json():
    made = event(properties={1: (date(2026, 1, 2), Decimal("1.5"), Decimal("0.1234567890123456789"), None, "é")})
    assert to_record(made)["properties"] == '{"1":["2026-01-02",1.5,"0.1234567890123456789",null,"é"]}'


CIRCULAR = {}
CIRCULAR["self"] = CIRCULAR


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"user_id": True}, "not bool"),
        ({"url": ["/"]}, "not list"),
        ({"timestamp": datetime(2026, 1, 1)}, "has no zone"),
        ({"timestamp": "2026-01-01T00:00"}, "has no zone"),
        ({"timestamp": -1}, "1970 and 9000"),
        ({"timestamp": float("nan")}, "1970 and 9000"),
        ({"timestamp": datetime(9000, 1, 1, tzinfo=UTC)}, "1970 and 9000"),
        ({"revenue": "$5"}, "revenue is not a number"),
        ({"origin": "backfill"}, "'live', 'import' or 'simulated'"),
        ({"properties": {"a": b"x"}}, "cannot hold bytes"),
        ({"properties": CIRCULAR}, "nested more than 32"),
        ({"ip": "192.0.2.1"}, "ip\n  Extra inputs"),
    ],
)
def test_a_wrong_field_is_refused_with_the_cause(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        event(**fields)


class Kind(StrEnum):
    SALE = "sale"


GIVEN = [
    {"user_id": "u"},
    {"anonymous_id": 7, "event_id": "undefined", "url": "", "title": None, "properties": {}},
    {"user_id": "é\x00", "event_id": UUID(int=1), "event_type": Kind.SALE, "origin": "import", "properties": []},
    {"user_id": "u", "timestamp": 1767225600, "received_at": NEW_YEAR, "revenue": "1.5", "currency": "EUR"},
    {"user_id": "u", "revenue": 1e30, "properties": MappingProxyType({"a": (1, Kind.SALE)})},
    {"user_id": "u", "properties": {"a": "b", "c": 1.5, "d": None, "e": True}},
    {"user_id": "u", "properties": {"a": "\x00", "b": float("inf"), "\x00": 1}},
    {"userId": "u", "eventType": "x"},
]


@pytest.mark.parametrize("given", GIVEN)
def test_the_constructor_gives_what_pydantic_gives(given):
    ours, plain = ClickEvent(**given), ClickEvent.model_validate(given)
    assert ours.model_fields_set == plain.model_fields_set
    fresh = {name: getattr(ours, name) for name in {"event_id", "timestamp", "received_at"} - ours.model_fields_set}
    assert [(name, type(value)) for name, value in ours] == [(name, type(value)) for name, value in plain]
    assert ours.model_dump_json() == plain.model_copy(update=fresh).model_dump_json()
    assert (ours.model_extra, ours.__pydantic_private__) == (plain.model_extra, plain.__pydantic_private__)
    assert ours.properties is not given.get("properties")
    assert ours.properties == values.json_value(ours.properties, Privacy())
    assert pickle.loads(pickle.dumps(ours)) == copy.deepcopy(ours) == ours
    with pytest.raises(ValidationError, match="frozen"):
        ours.url = "/"


def test_a_subclass_keeps_its_own_fields_and_validators():
    class Purchase(ClickEvent):
        event_type: str = "purchase"

        @field_validator("url")
        @classmethod
        def _lower(cls, url):
            return url.lower()

    made = Purchase(user_id=1, url="/A")
    assert (made.user_id, made.event_type, made.url) == ("1", "purchase", "/a")
    assert "userId" in str(inspect.signature(ClickEvent))


def test_ids_are_random_uuids_also_across_a_fork(monkeypatch):
    monkeypatch.setattr("clickstream.schemas.event.now_ms", lambda: 1)  # All in one millisecond.
    made = [event().event_id]
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os._exit(os.write(writing, event().event_id.encode()))
    os.waitpid(child, 0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        made.append(pipe.read())
    made += [event().event_id for _ in range(500)]
    assert len(set(made)) == 502
    assert all(str(UUID(each, version=4)) == each for each in made)
    assert sorted(len(set(place)) for place in zip(*made, strict=True)) == [1] * 5 + [4] + [16] * 30  # 122 random bits.
