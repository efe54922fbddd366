"""Which of Segment's and Snowplow's events move money, and how much. Revenue is money taken, less money given back."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from . import values
from .redaction import MARK

Reader = Callable[[Any], tuple[Decimal | None, str | None]]
Stage = Literal["sale", "refund", "unpaid"]

# A failed payment, `trns_error`, has a transaction entity too.
SNOWPLOW_PAYMENTS = ("transaction", "refund")

_WITH_TRAITS = ("identify", "alias", "group")
_ORDER_IDS = ("order_id", "orderId", "tr_id")
# The first version of Segment's specification has the verb first.
_STAGES: dict[str, Stage] = {
    **dict.fromkeys(("ordercompleted", "completedorder"), "sale"),
    **dict.fromkeys(("orderrefunded", "refundedorder", "refundorder"), "refund"),
    **dict.fromkeys(("checkoutstarted", "startedcheckout", "orderstarted", "startedorder"), "unpaid"),
    **dict.fromkeys(("orderupdated", "updatedorder"), "unpaid"),
    **dict.fromkeys(("ordercancelled", "cancelledorder", "ordercanceled", "canceledorder"), "unpaid"),
}
SNOWPLOW_ECOMMERCE = "iglu:com.snowplowanalytics.snowplow.ecommerce"


class Payment(NamedTuple):
    """As the sender gave them, except that a refund's amount is negative."""

    amount: Any = None
    currency: Any = None
    order_id: Any = None


def order_id(properties: Mapping[str, Any]) -> str | None:
    given = (value for value in map(properties.get, _ORDER_IDS) if type(value) in (str, int, float))
    given = (value for value in given if MARK not in str(value))  # As in a dead letter. It may be any order.
    return next(filter(None, map(values.identifier, given)), None)


def segment_stage(event: Any) -> Stage | None:
    """What an event of this name does to an order, whatever its case and whatever stands between its words."""
    return _stage(event) if type(event) is str and len(event) < 32 else None


@lru_cache(maxsize=1024)
def _stage(event: str) -> Stage | None:
    return _STAGES.get("".join(filter(str.isalnum, event.lower())))


def segment_amount(event: Any, properties: Mapping[str, Any], read: Reader = values.amount) -> Any:
    """The revenue of an event of this name, or None. The rules still have to read it."""
    stage, amount = segment_stage(event), properties.get("revenue")
    if stage is None:
        return amount
    if stage == "unpaid":
        return None
    if amount in (None, ""):
        amount = properties.get("total")
    return refunded(amount, read) if stage == "refund" else amount


def is_unreadable_revenue(event_type: str, given: Any) -> bool:
    """For the property `revenue`, to which the rules move an amount that they cannot sum.

    A company's trait, or the amount of an order that is not paid yet, was never meant as revenue.
    """
    if given in (None, "") or event_type in _WITH_TRAITS or segment_stage(event_type) == "unpaid":
        return False
    try:
        return values.revenue_units(values.amount(given)[0]) is None
    except ValueError:
        return True


def snowplow_payment(action: Any, entities: Iterable[Mapping[str, Any]], read: Reader = values.amount) -> Payment:
    """That of a `snowplow_ecommerce_action` whose `type` is `action`. Each entity has a `schema` and `data`."""
    if action in SNOWPLOW_PAYMENTS:
        for entity in entities:
            data = entity.get("data")
            if str(entity.get("schema")).startswith(f"{SNOWPLOW_ECOMMERCE}/{action}/") and isinstance(data, dict):
                amount = refunded(data.get("refund_amount"), read) if action == "refund" else data.get("revenue")
                return Payment(amount, data.get("currency"), data.get("transaction_id"))
    return Payment()


def refunded(given: Any, read: Reader = values.amount) -> Any:
    """Negative however it is signed. An amount that cannot be summed stays as given, for the rules to report."""
    with suppress(ValueError):
        amount, _ = read(given)
        if amount is not None and values.revenue_units(amount) is not None:
            return amount.copy_abs().copy_negate()
    return given
