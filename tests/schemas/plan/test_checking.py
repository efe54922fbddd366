import json
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, HttpUrl

from clickstream.schemas.plan.checking import Plan
from clickstream.schemas.plan.violations import Labels
from support.plans import PURCHASE, write_plan


class Item(BaseModel, extra="forbid"):
    sku: Annotated[str, Field(pattern="^[A-Z]+$")]
    name: str = ""
    quantity: Annotated[int, Field(ge=1)] = 1


class Card(BaseModel):
    kind: Literal["card"]
    digits: int
    brand: str


class Invoice(BaseModel):
    kind: Literal["invoice"]


class Order(BaseModel, extra="forbid"):
    total: Decimal
    items: list[Item] = []
    gift: Item | None = None
    coupon: str | None = None
    tier: Literal["free", "pro"] = "free"
    cart: UUID | None = None
    at: datetime | None = None
    slot: time | None = None
    took: timedelta | None = None
    link: HttpUrl | None = None
    shares: dict[str, Item] = {}
    payment: Annotated[Card | Invoice, Field(discriminator="kind")] | None = None


def problems(schema, properties, revenue=None, currency=None, denied=()):
    text = properties if isinstance(properties, str) else json.dumps(properties)
    return list(Plan(write_plan({"order": schema}), denied).problems("order", text, revenue, currency))


def test_what_a_model_writes_fits_its_own_schema():
    order = Order(total="9.5", items=[Item(sku="A")], cart=UUID(int=1), at=datetime(2026, 1, 1), slot=time(0))
    assert problems(Order.model_json_schema(), order.model_dump_json()) == []
    for took in (timedelta(0), timedelta(seconds=1.5), timedelta(days=-1), timedelta(days=400, seconds=3605)):
        order = Order(total=1, took=took, link="https://shop.example/é?size[]=S|M")
        assert problems(Order.model_json_schema(), order.model_dump_json()) == []


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"total": ["secret"]}, ["total: must be a number or text"]),
        ({"coupon": 7}, ["coupon: must be text or null"]),
        ({"tier": "secret"}, ['tier: must be "free" or "pro"']),
        ({"cart": "secret"}, ["cart: must have the format uuid"]),
        ({"at": "2026-01-01"}, ["at: must have the format date-time"]),
        (
            {"took": "00:01:30", "link": "/cart"},
            ["link: must have the format uri", "took: must have the format duration"],
        ),
        ({"items": [{"sku": "secret"}, {"sku": "other"}]}, ["items[].sku: does not match its pattern"]),
        ({"gift": {"quantity": 0}}, ["gift.quantity: must be at least 1", "gift.sku: is missing"]),
        ({"shares": {"secret": {"sku": 1}, "sku": {"sku": 1}}}, ["shares.*.sku: must be text"]),
        ({"payment": {"kind": "card"}}, ["payment.brand: is missing", "payment.digits: is missing"]),
        ({"colour": 1, "ann@x.example": 1, "u4711": 1}, ["*: is not in the plan", "colour: is not in the plan"]),
        ({"context": {"os": 1}, "contexts": [], "se_ca": "x", "revenue": "9.5", "currency": "EUR"}, []),
        ({"revenue": "9,50 €"}, ["revenue: must be a number"]),
        ({"cart": "[redacted]", "gift": {"sku": "A[redacted]", "quantity": "[redacted]"}}, []),
        ({"cart": "[redacted]", "items": [{"sku": "A"}] * 500}, []),
        ({"items": "[redacted]"}, ["items: must be an array"]),
    ],
)
def test_a_problem_names_the_field_and_the_reason_and_no_value(given, expected):
    assert sorted(problems(Order.model_json_schema(), {"total": 1} | given)) == expected


def test_the_fields_stand_in_for_revenue_and_currency_and_a_named_addition_is_checked():
    named = {"revenue": {"type": "number", "maximum": 10}, "currency": {"const": "EUR"}, "context": {"type": "string"}}
    schema = {"$ref": "#/$defs/sale", "$defs": {"sale": {"properties": named, "required": ["revenue"]}}}
    assert problems(schema, {}, 95_000, "EUR") == []
    assert problems(schema, {}) == ["revenue: is missing"]
    assert problems(schema, {"revenue": "9.5"}, 95_000) == ["revenue: must be a number"]
    assert sorted(problems(schema, {"context": {}}, 105_000, "USD")) == [
        "context: must be text",
        'currency: must be "EUR"',
        "revenue: must be at most 10",
    ]


def test_a_property_that_the_pipeline_removes_is_not_missing():
    assert problems({"required": ["ip", "Email", "tier"]}, {}, denied=["email"]) == ["tier: is missing"]


def test_an_unknown_type_names_the_nearest_and_a_built_in_one_is_checked_only_with_an_entry():
    plan = Plan(write_plan(dict.fromkeys(("purchase", "refund", "Order Completed", "click"), PURCHASE)))
    for wrong, nearest in {
        "purchsae": "purchase",
        "order_completed": "Order Completed",
        "pageview": "page_view",
    }.items():
        assert plan.problems(wrong, None, None, None) == (f"eventType: is unknown, and the nearest is {nearest}",)
    assert plan.problems("page_view", '{"any":1}', None, None) == plan.problems("identify", None, None, None) == ()
    assert plan.problems("click", '{"href":"/"}', None, None) == ("price: is missing",)


@pytest.mark.parametrize("text", ["[1]", "secret", '{"price":NaN}', '{"price":"\\ud800"}', '{"price":1e999}'])
def test_properties_that_are_no_json_object_are_a_violation(text):
    assert problems(PURCHASE, text) == ["properties: must be a JSON object"]


@pytest.mark.timeout(60)
def test_events_that_would_take_the_validator_for_ever_get_an_answer():
    for depth in (33, 100_000):
        assert problems(True, '{"a":' * depth + "1" + "}" * depth) == ["properties: are nested more than 32 deep"]
    branches = [{"type": "object", "properties": {"a": {"$ref": "#"}}, "title": name} for name in "xy"]
    assert "too large or deep" in problems({"anyOf": branches}, '{"a":' * 32 + "1" + "}" * 32)[0]
    texts = {"properties": {"a": {"anyOf": [{"type": "array", "items": {"type": "string"}, "minItems": 999}, False]}}}
    assert len(problems(texts, {"a": [1] * 200_000})) == 1
    for pattern in ("^(a+)+$", "(?=.*x)a*b", r"^(?=a)(a+)+\1$"):
        for length in (60, 500_000):
            schema = {"properties": {"a": {"pattern": pattern}}}
            assert problems(schema, {"a": "a" * length + "!"}) == ["a: does not match its pattern"]
    assert problems({"properties": {"a": {"pattern": r"^(?!0)\d+$"}}}, {"a": "10"}) == []
    assert len(problems(PURCHASE, {"price": 1} | {"a" * n: 1 for n in range(1, 40)})) == 10


def test_only_so_many_of_the_senders_names_are_told_apart():
    labels = Labels({"purchase"})
    found = [labels.of(f"t{n}", f"p{n}: is not in the plan", "web", f"v{n}") for n in range(5000)]
    assert [len(set(column)) for column in zip(*found, strict=True)] == [51, 51, 2, 201]
    assert labels.of("purchase", "price: is missing", "web", "v1") == ("purchase", "price: is missing", "web", "v1")
