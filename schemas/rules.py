"""The event's rules: the steps from the fields that somebody gave to a valid event, whichever way it comes in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, get_args

from ..common.times import DAY, HOUR, MINUTE
from . import revenue, values
from .privacy import Privacy
from .redaction import Redactor
from .wire.avro import FIELDS, WIRE_NAMES

Fields = dict[str, Any]
"""By their names in Python. Once checked, times are milliseconds, revenue is ten-thousandths, and none is None."""
Origin = Literal["live", "import", "simulated"]

ORIGINS: tuple[str, ...] = get_args(Origin)
DEFAULTS = {"event_type": "page_view", "site": "default", "origin": "live"}
IDS = ("event_id", "user_id", "anonymous_id")
TIMES = ("timestamp", "received_at")
TEXTS = tuple(name for name in FIELDS if name not in (*TIMES, "revenue", "properties"))
# Kafka's record repeats the last four, in its key and headers.
SIZED = (*TEXTS, "properties", "user_id", "source", "correlation_id", "event_id")

_TEXTS = frozenset(TEXTS)
# An app sends its last batch when it is next opened. A clock that was reset is further behind than this.
_LONGEST_DELAY = 90 * DAY


class InvalidEvent(ValueError):
    def __init__(self, reason: object, field: str | None = None) -> None:
        super().__init__(f"{WIRE_NAMES[field]}: {reason}" if field else reason)
        self.reason, self.field = str(reason), field


@dataclass(frozen=True, kw_only=True, slots=True)
class Rules:
    """Each option is a way in which the ways in differ on purpose. The defaults are those of `ClickEvent`."""

    required: tuple[str, ...] = ()
    """Fields that get no default. Stored data needs its own time, or it would count anew each time that it is read."""
    read_time: Callable[[Any], int] = values.instant
    """By default ISO 8601 with a zone, or an epoch. A file may have any notation, and `timezone` fills in the zone."""
    read_amount: Callable[[Any], tuple[Decimal | None, str | None]] = values.amount
    """Also gives the currency, if the amount names one. A file may have that, and a decimal comma."""
    corrects_clocks: bool = False
    """A device's clock may be wrong. The field `sent_at` says by how much, and `received_at` is the last resort."""
    keeps_unreadable_revenue: bool = False
    """It moves to the properties. A browser cannot be asked to mend its event."""
    deduplicates_orders: bool = False
    """A sale's order id becomes the event's id, since a reloaded thank-you page sends the order again."""
    privacy: Privacy | None = None
    """Removes addresses and denied names from what other people's programs wrote."""
    takes_properties_as_text: bool = False
    """An export has them as they were stored."""
    redactor: Redactor | None = None
    """That of the `redact` setting, which `ClickEvent` does not know. Its senders and readers apply it to the event."""

    def check(self, given: Fields) -> Fields:
        """The given fields, checked, or `InvalidEvent`. None and empty text mean that one was not given."""
        fields = read_texts(given)
        find_user(fields)
        for name in self.required:
            if name not in fields:
                raise InvalidEvent(f"the event has no {WIRE_NAMES[name]}")
        if "origin" in fields and fields["origin"] not in ORIGINS:
            raise InvalidEvent("it must be 'live', 'import' or 'simulated'", "origin")
        if self.corrects_clocks:
            fields["timestamp"] = corrected_time(fields, self)
        else:
            read_times(fields, self)
        if "properties" in fields and not isinstance(fields["properties"], dict):
            check_properties(fields, self)
        if "revenue" in fields:
            read_revenue(fields, self)
            name_order(fields, self)
        if fields.get("properties"):
            _convert(fields, "properties", values.json_value, self.privacy)
        if self.privacy and self.privacy.denied:
            fields |= {name: self.privacy.url(fields[name]) for name in ("url", "referrer") if name in fields}
        return fields

    def complete(self, given: Fields, defaults: Fields) -> Fields:
        """The whole event, ready to encode. `defaults` has the sender's own, such as its `source`."""
        record = {**DEFAULTS, **defaults, **self.check(given)}
        if type(properties := record.get("properties")) is dict:
            record["properties"] = values.properties_text(properties)
        return record if self.redactor is None else self.redactor.record(record)

    def record(self, given: Fields, defaults: Fields) -> Fields:
        """The whole event, if it is not too large to send."""
        check_size(record := self.complete(given, defaults))
        return record


def read_texts(given: Fields) -> Fields:
    """A copy, without what is empty."""
    fields = given.copy()
    for name, value in given.items():
        if value is None:
            del fields[name]
        elif type(value) is str and value and value.isascii() and "\x00" not in value:
            continue
        elif name in _TEXTS:
            _convert(fields, name, values.text)
        elif value == "":
            del fields[name]
    return fields


def find_user(fields: Fields) -> None:
    for name in IDS:
        if fields.get(name) in values.NO_ID:
            del fields[name]
    if "user_id" not in fields and not fields.setdefault("user_id", fields.get("anonymous_id")):
        raise InvalidEvent("the event has neither a userId nor an anonymousId")


def read_times(fields: Fields, rules: Rules) -> None:
    for name in TIMES:
        if name in fields:
            _convert(fields, name, lambda value: values.checked_time(rules.read_time(value)))


def corrected_time(fields: Mapping[str, Any], rules: Rules) -> int:
    """A time that is missing, unreadable, or still over an hour ahead is that of receipt."""
    received_at = fields["received_at"]
    try:
        instant = rules.read_time(fields.get("timestamp", received_at))
    except ValueError:
        return received_at
    if "sent_at" in fields and "timestamp" in fields:
        try:
            error = received_at - rules.read_time(fields["sent_at"])
        except ValueError:
            error = 0
        # Within a minute the clock counts as right, so that an exact time stays exact and copies stay equal.
        # Where a retry keeps its `sent_at`, a delay looks like a slow clock, and is by far the likelier.
        if not -MINUTE <= error <= (_LONGEST_DELAY if fields.get("is_sent_at_kept") else MINUTE):
            instant += error
    return instant if 0 <= instant <= received_at + HOUR else received_at


def check_properties(fields: Fields, rules: Rules) -> None:
    if not fields["properties"]:  # PHP writes an empty object as [].
        del fields["properties"]
    elif not (isinstance(fields["properties"], Mapping) or rules.takes_properties_as_text):
        raise InvalidEvent("they must be a JSON object", "properties")


def read_revenue(fields: Fields, rules: Rules) -> None:
    """An amount that cannot be summed moves to the properties."""
    given = fields.pop("revenue")
    try:
        amount, currency = rules.read_amount(given)
    except ValueError as error:
        if not rules.keeps_unreadable_revenue:
            raise InvalidEvent(error) from None
        amount, currency = Decimal("NaN"), None
    if currency:
        fields.setdefault("currency", currency)
    if amount is None:
        return
    if (units := values.revenue_units(amount)) is not None:
        fields["revenue"] = units
    elif isinstance(properties := fields.get("properties", {}), str):
        raise InvalidEvent(f"the revenue {given!r:.60} cannot be summed")
    else:
        fields["properties"] = {**properties, "revenue": given}


def name_order(fields: Fields, rules: Rules) -> None:
    """A refund keeps its own id, as one order can have several."""
    is_sale = rules.deduplicates_orders and fields.get("revenue", 0) > 0
    if is_sale and (order := revenue.order_id(fields.get("properties", {}))):
        fields["event_id"] = f"{fields.get('event_type', DEFAULTS['event_type'])}:{order}"


def check_size(record: Fields) -> None:
    """The last step, for a record that is about to be sent."""
    if len("".join(filter(None, map(record.get, SIZED))).encode()) > values.MAX_EVENT_BYTES:
        raise InvalidEvent(f"the event is larger than {values.MAX_EVENT_BYTES >> 10} KiB")


def _convert(fields: Fields, name: str, convert: Callable[..., Any], *arguments: Any) -> None:
    try:
        fields[name] = value = convert(fields[name], *arguments)
    except ValueError as error:
        raise InvalidEvent(error, name) from None
    if value is None:
        del fields[name]
