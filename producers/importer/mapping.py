"""Which column holds which event field."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...common.errors import ClickstreamError, suggest
from ...schemas.wire.avro import FIELD_NAMES
from .layouts.layout import EventLayout, Given, Layout, Made, Money, Names, Paid
from .table import Column, plain


class NoUser(ClickstreamError):
    pass


class Source(NamedTuple):
    """Where a field comes from. Of several columns, the first with a value counts."""

    columns: list[Column]
    replaces: Sequence[Column] = ()
    """The columns that do not also become properties."""
    is_joined: bool = False
    """The columns are a date and a time of day."""
    make: Callable[[Given, Money], Any] | None = None
    inputs: Mapping[str, list[Column]] = {}
    """The columns for each value that `make` is given."""


class FieldColumns(NamedTuple):
    fields: dict[str, Source]
    types: Mapping[str, str]
    is_utc: bool
    """Times that name no zone are in UTC, whatever the settings say."""
    has_own_ids: bool
    """The rows hold ids that are not used, so identical rows are copies of one event."""
    order: Source | None = None
    """The order that a row's revenue is for. It has the same columns as the revenue."""


# The usual names, less case and punctuation, in ranks. Two columns of the best rank present are ambiguous.
_NAMES = {
    "userId": (
        "userid visitorid user visitor uid clientid customerid distinctid userpseudoid domainuserid networkuserid "
        "fullvisitorid",
        "deviceid cookieid memberid accountid username propertiesdistinctid",
    ),
    "timestamp": (
        "timestamp ts eventtime eventtimestamp eventts eventdatetime datetime occurredat clicktime timeutc "
        "timestamputc timestampms unixtime derivedtstamp collectortstamp",
        "time tstamp createdat originaltimestamp timeiso8601 timelocal epoch",
        "date eventdate",
    ),
    "eventId": ("eventid", "messageid insertid eventuuid"),
    "eventType": ("eventtype", "eventname", "event", "action eventaction", "type"),
    "url": (
        "url pageurl pagelocation currenturl contextpageurl",
        "propertiesurl propertiescurrenturl",
        "page path pagepath pathname uri requesturi urlpath href",
    ),
    "referrer": (
        "referrer referer pagereferrer referrerurl refererurl httpreferer httpreferrer contextpagereferrer",
        "propertiesreferrer",
    ),
    "title": ("pagetitle contextpagetitle", "title", "propertiestitle"),
    "element": ("element", "elementid"),
    "userAgent": ("useragent ua httpuseragent contextuseragent",),
    "country": ("countrycode", "country geocountry"),
    "revenue": ("revenue", "propertiesrevenue purchaserevenue ordertotal trtotal"),
    "currency": ("currency", "currencycode propertiescurrency trcurrency"),
    **{field: (field.lower(),) for field in ("anonymousId", "site", "source", "version", "correlationId")},
    "properties": ("properties", "eventproperties"),
}
_RANKS = {field: [set(names.split()) for names in ranks] for field, ranks in _NAMES.items()}
_KNOWN = {name for ranks in _RANKS.values() for rank in ranks for name in rank}
# Beside a user, the first of these is the anonymous id.
_DEVICES = (
    *("deviceid", "cookieid", "clientid", "userpseudoid", "domainuserid", "networkuserid", "fullvisitorid"),
    *("visitorid", "visitor", "anonid", "anonymoususerid", "anonuserid", "browserid", "gaclientid", "guestid"),
    *("deviceuuid", "visitoruuid", "installid", "installationid", "distinctid"),
)
USUAL_NAMES = frozenset({*_KNOWN, *_DEVICES})
_USERS = ("userId", "anonymousId")
_SHOWN_COLUMNS = 25


def is_known(name: str, chosen: Mapping[str, str]) -> bool:
    named = {plain(part) for column in chosen.values() if column for part in (column, *parts_of(column))}
    return plain(name) in _KNOWN or plain(name) in named


def parts_of(name: str) -> list[str]:
    """The columns in a choice such as `a|b` or `date+time`."""
    return [part for part in re.split(r"[|+]", name) if part]


def field_names(chosen: Mapping[str, str]) -> dict[str, str]:
    """The user's choices, with each field under its name on the wire."""
    fields = {plain(field): field for field in FIELD_NAMES if field not in ("origin", "receivedAt")}
    for field in chosen:
        if plain(field) not in fields:
            raise ClickstreamError(
                f"--map: {field!r} is not a field that can be mapped.{suggest(field, fields.values())}"
            )
    return {fields[plain(field)]: column for field, column in chosen.items()}


def choose_columns(
    columns: Sequence[Column], chosen: Mapping[str, str], layout: Layout | None = None, *, of_topic: bool = False
) -> FieldColumns:
    """The user's choices come first, then the layout's, and then the usual names.

    A record `of_topic` needs no time, as Kafka has one for it, and no id that an earlier import may have given it.
    """
    if not isinstance(layout, EventLayout):
        fields = _checked(columns, _usual(columns, chosen, {}), of_topic)
        return FieldColumns(fields, {}, is_utc=False, has_own_ids=False)
    names = Names(columns)
    laid = {field: found for field, given in layout.fields.items() if (found := _source(names, field, given))}
    order = None
    if layout.payment and (payment := _source(names, "revenue", layout.payment)):
        pay = layout.payment.function
        laid["revenue"] = payment._replace(make=lambda given, money: pay(given, money).amount)
        laid["currency"] = payment._replace(make=lambda given, money: pay(given, money).currency)
        if "revenue" not in chosen:
            order = payment._replace(make=lambda given, money: pay(given, money).order_id)
    own_ids = [] if "eventId" in laid or "eventId" in chosen else names.find(layout.own_id)
    if own_ids and (of_topic or not _fits_usual_names(columns, chosen)):
        laid["eventId"] = Source(own_ids, own_ids)
    fields = _usual(columns, chosen, laid)
    devices = laid["anonymousId"].columns if "anonymousId" in laid and "anonymousId" not in chosen else []
    if chosen.get("userId") and fields["userId"].columns[0] in devices:  # The user has chosen one kind of device id.
        del fields["anonymousId"]
    if chosen.get("revenue") and "currency" not in chosen and layout.payment:
        fields["currency"] = Source(names.find(layout.payment.uses["currency"]))
    is_utc = "timestamp" in laid and set(fields["timestamp"].columns) <= set(laid["timestamp"].columns)
    return FieldColumns(_checked(columns, fields, of_topic), layout.types, is_utc, bool(own_ids), order)


def user_columns(columns: Sequence[Column]) -> list[Column]:
    names = set[str]().union(*_RANKS["userId"], *_RANKS["anonymousId"], _DEVICES)
    return [column for column in columns if plain("".join(column)) in names]


def describe(fields: Mapping[str, Source]) -> dict[str, str]:
    """Of a field that is worked out from several columns, it names the first."""
    names = {field: [".".join(column) for column in source.columns] for field, source in fields.items()}
    return {
        field: f"({names[field][0]}, …)"
        if source.make and names[field][1:]
        else ("+" if source.is_joined else " or ").join(names[field])
        for field, source in fields.items()
    }


def listing(columns: Sequence[Column]) -> str:
    names = [".".join(column)[:40] for column in columns]
    return ", ".join(names[:_SHOWN_COLUMNS]) + (", …" if names[_SHOWN_COLUMNS:] else "")


def _source(names: Names, field: str, given: str | Made | Paid) -> Source | None:
    if isinstance(given, str):
        found = names.find(given)
        # Queries that were written for a file's properties still find a column that has no usual name.
        replaces = [column for column in found[:1] if field == "properties" or _is_usual(column, field)]
        return Source(found, replaces) if found else None
    if not any(map(names.find, given.needs.values())):
        return None
    inputs = {name: found for name, listed in {**given.needs, **given.uses}.items() if (found := names.find(listed))}
    columns = list(dict.fromkeys(column for found in inputs.values() for column in found))
    make = (lambda values, _: given.function(values)) if isinstance(given, Made) else given.function
    return Source(columns, [column for column in columns[:1] if _is_usual(column, field)], make=make, inputs=inputs)


def _is_usual(column: Column, field: str) -> bool:
    return any(plain("".join(column)) in rank for rank in _RANKS[field])


def _fits_usual_names(columns: Sequence[Column], chosen: Mapping[str, str]) -> bool:
    try:
        return bool(choose_columns(columns, chosen))
    except ClickstreamError:
        return False


def _usual(columns: Sequence[Column], chosen: Mapping[str, str], laid: Mapping[str, Source]) -> dict[str, Source]:
    fields = {**laid, **{field: _chosen(columns, field, name) for field, name in chosen.items()}}
    used = {column for field in fields if field in chosen or field in _USERS for column in fields[field].columns}
    objects = {column[:-1] for column in columns}
    free = [column for column in columns if column not in used]
    single = [column for column in free if column not in objects]
    for field in _RANKS:
        if field in fields or (field == "userId" and "anonymousId" in laid):
            continue
        try:
            fields[field] = _taken(field, _recognised(free if field == "properties" else single, field))
        except ClickstreamError:
            if not laid or field in ("userId", "timestamp"):
                raise
    if "anonymousId" not in chosen and "anonymousId" in fields and not fields["anonymousId"].columns:
        others = [column for column in single if column not in fields["userId"].columns]
        devices = [column for name in _DEVICES for column in others if plain("".join(column)) == name]
        fields["anonymousId"] = Source(devices[:1] if fields["userId"].columns else [])
    return fields


def _chosen(columns: Sequence[Column], field: str, name: str) -> Source:
    if "|" not in name or name in map(".".join, columns):
        return _taken(field, named(columns, field, name))
    if field == "timestamp" and "+" in name:
        raise ClickstreamError("--map timestamp: give either date+time or first|second, not both.")
    found = [column for part in name.split("|") for column in named(columns, field, part)]
    return Source(found, found)


def _taken(field: str, columns: list[Column]) -> Source:
    return Source(columns, columns, is_joined=field == "timestamp" and len(columns) > 1)


def _checked(columns: Sequence[Column], fields: Mapping[str, Source], has_time: bool) -> dict[str, Source]:
    found = {field: fields[field] for field in FIELD_NAMES if field in fields and fields[field].columns}
    if found.keys().isdisjoint(_USERS):
        raise NoUser(f"No column names the user, among: {listing(columns)}.\nChoose one with --map userId=COLUMN.")
    if "timestamp" not in found and not has_time:
        raise ClickstreamError(
            f"No column holds the time, among: {listing(columns)}.\nChoose one with --map timestamp=COLUMN."
        )
    return found


def named(columns: Sequence[Column], field: str, name: str) -> list[Column]:
    if not name:
        return []
    by_name = {".".join(column): column for column in columns}
    if name in by_name:
        return [by_name[name]]
    if field == "timestamp" and "+" in name:
        return [column for part in name.split("+") for column in named(columns, field, part)]
    if found := _among(columns, {plain(name)}, field) or Names(columns).packed(name):
        return found
    raise ClickstreamError(f"--map {field}: there is no column {name!r}.{suggest(name, by_name)}")


def _recognised(columns: Sequence[Column], field: str) -> list[Column]:
    ranks = _RANKS[field]
    if field == "userId":  # Within a rank, an account goes before a device.
        ranks = [names for rank in ranks for names in (rank.difference(_DEVICES), rank)]
    found = next(filter(None, (_among(columns, rank, field) for rank in ranks)), [])
    name = plain("".join(found[0])) if found else ""
    if field == "timestamp" and name in ("time", "eventtime"):
        return _among(columns, _RANKS[field][-1], field) + found
    if field == "eventType" and name == "event":  # Segment names only its track calls, and gives all a type.
        return found + _among(columns, {"type"}, field)
    return found


def _among(columns: Sequence[Column], names: set[str], field: str) -> list[Column]:
    found = [column for column in columns if plain("".join(column)) in names]
    if len(found) > 1:
        rivals = [".".join(column) for column in found]
        raise ClickstreamError(
            f"Several columns could be {field}: {', '.join(rivals)}.\n"
            f"Choose one, as in --map {shlex.quote(f'{field}={rivals[0]}')}."
        )
    return found
