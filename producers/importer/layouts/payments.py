"""Which of a tool's events move money, and how much."""

from decimal import Decimal

from ....schemas import values
from ....schemas.revenue import (
    SNOWPLOW_ECOMMERCE,
    SNOWPLOW_PAYMENTS,
    Payment,
    refunded,
    segment_amount,
    snowplow_payment,
)
from .events import entities, first_object
from .layout import Given, Money

_GA4_SALES = ("purchase", "in_app_purchase", "ecommerce_purchase")
_GA4_REFUNDS = ("refund", "purchase_refund", "app_store_refund")


def ga4(given: Given, money: Money) -> Payment:
    """Carts and checkouts have a value too. Google's amount in dollars counts where revenue is summed in dollars."""
    event = given["event"]
    if event not in (*_GA4_SALES, *_GA4_REFUNDS):
        return Payment(given["revenue"], given["revenue"] and given["currency"])
    kind = "refund" if event in _GA4_REFUNDS else "purchase"
    local = [given[kind], given["revenue"]]
    if event in ("purchase", "refund"):  # An app store's value is in millionths.
        local.append(given["value"])
    amounts = [(amount, given["currency"]) for amount in local]
    dollars = [(given[f"{kind}_usd"], "USD"), (given["value_usd"], "USD")]
    ranked = dollars + amounts if money.currency == "USD" else amounts + dollars
    amount, currency = next((found for found in ranked if found[0] is not None), (None, None))
    order = None if given["order"] == "(not set)" else given["order"]
    return Payment(refunded(amount, money.read) if kind == "refund" else amount, currency, order)


def amplitude(given: Given, money: Money) -> Payment:
    amount = given["revenue"]
    if amount is None and (price := money.read(given["price"])[0]) is not None:
        amount = price * (Decimal(1) if given["quantity"] is None else values.amount(given["quantity"])[0])
    is_refund = str(given["kind"]).lower() == "refund"
    return Payment(refunded(amount, money.read) if is_refund else amount, given["currency"])


def segment(given: Given, money: Money) -> Payment:
    return Payment(segment_amount(given["text"] or given["name"], given, money.read), given["currency"], given["order"])


def snowplow(given: Given, money: Money) -> Payment:
    if given["total"] is not None:
        return Payment(given["total"], given["currency"], given["order"])
    if given["name"] not in (None, "snowplow_ecommerce_action"):
        return Payment()
    described = (data for schema, data in entities(given["described"]) if "/snowplow_ecommerce_action/" in schema)
    action = (first_object(given["action"]) or next(described, {})).get("type") or given["action"]
    found = entities(given["contexts"])
    found += [(f"{SNOWPLOW_ECOMMERCE}/{name}/", first_object(given[name])) for name in SNOWPLOW_PAYMENTS]
    return snowplow_payment(action, ({"schema": schema, "data": data} for schema, data in found if data), money.read)
