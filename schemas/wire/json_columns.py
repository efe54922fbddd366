"""Many records of plain JSON at once, as columns.

`decode_message` defines the result. Here the commonest values are read a column at a time, and the event's rules are
asked about each other value. A record that they would refuse, or that is unusual as a whole, is left out.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import chain, repeat
from operator import attrgetter, itemgetter
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
from confluent_kafka import Message

from ...common.text import repair
from .. import values
from ..privacy import names_address
from ..rules import DEFAULTS, IDS, TEXTS, TIMES
from .avro import FIELDS, WIRE_NAMES
from .codec import JSON_RULES
from .records import redriven
from .shapes import TELLING_KEYS, foreign_sign

Document = dict[str, Any]

_CHUNK = 1000  # The objects of more records than this would not stay in the processor's cache.
_REFUSALS = (ValueError, ArithmeticError, RecursionError)
# Arrow and Python read these alike, and nanoseconds reach to the year 2262.
_ISO = (
    r"^(19|20|21)[0-9]{2}-[0-9]{2}-[0-9]{2}[T ]([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,9})?"
    r"(Z|[+-][01][0-9](:?[0-5][0-9])?)$"
)
# In compact JSON: a NUL, or text that starts as an IP address does.
_MAY_CHANGE = r'\\u0000|[:,\[]"(?:(?:[0-9]{1,3}\.){3}[0-9]|\[?[0-9a-fA-F]*:[0-9a-fA-F.]*:)'
_WITHOUT_EMPTY = [
    pl.when(~text.is_in(list(values.NO_ID)) if name in IDS else text != "").then(text)
    for name in (*TEXTS, *(f"{name}_text" for name in TIMES))
    for text in [pl.col(name)]
]
_CONTAINERS = frozenset({dict, list})


class _Fraction(Decimal):
    """A number with a point or an exponent. msgspec asks us how to write one, as it would not for a `Decimal`."""

    @cached_property
    def written(self) -> msgspec.Raw:
        return msgspec.Raw(json.dumps(values.json_value(self)))


_fraction = lru_cache(maxsize=1 << 14)(_Fraction)
_OnlyFields = msgspec.defstruct(
    "_OnlyFields", [(WIRE_NAMES[name], Any, None) for name in FIELDS], forbid_unknown_fields=True, gc=False
)
_decode = msgspec.json.Decoder(dict, float_hook=_fraction).decode
_decode_fields = msgspec.json.Decoder(_OnlyFields, float_hook=_fraction).decode
_encode = msgspec.json.Encoder(enc_hook=attrgetter("written")).encode


def read_json_columns(messages: Sequence[Message], epoch: int) -> pl.DataFrame:
    """A row for each message, in the units of the wire. One that is left out has no `timestamp`.

    As with Avro, the caller still has to check each row's user, origin and times.
    """
    chunks = [_Chunk(messages[start : start + _CHUNK]).columns() for start in range(0, len(messages), _CHUNK)]
    given = pl.DataFrame(pa.concat_batches(chunks)).with_columns(_WITHOUT_EMPTY)
    found = {name: _times(given[name], given[f"{name}_text"]) for name in TIMES}
    found["properties"] = _cleaned(given["properties"])
    is_left = given["is_left"]
    for name, source in (*((name, f"{name}_text") for name in TIMES), ("properties", "properties")):
        is_left |= found[name].is_null() & given[source].is_not_null()
    if given["event_id"].has_nulls() or found["received_at"].has_nulls():
        is_left.scatter(redriven(messages), True)
    events = _filled_in(given.with_columns(**found, is_left=is_left), messages, epoch)
    return events[list(FIELDS)]


def _filled_in(events: pl.DataFrame, messages: Sequence[Message], epoch: int) -> pl.DataFrame:
    """The key, the position and the time of a record stand in for what its value leaves out."""

    def numbers(of_each: Iterable[Any]) -> pl.Expr:
        return pl.lit(np.fromiter(of_each, np.int64, len(messages)))

    instead = {name: [pl.lit(value)] for name, value in DEFAULTS.items()} | {"user_id": [pl.col("anonymous_id")]}
    if (events["user_id"].is_null() & events["anonymous_id"].is_null()).any():
        keys = [repair(key.decode(errors="replace")) if key else None for key in map(Message.key, messages)]
        instead["user_id"].append(pl.lit(pl.Series(keys, dtype=pl.String)))
    if events["event_id"].has_nulls():
        position = (numbers(map(part, messages)) for part in (Message.partition, Message.offset))
        instead["event_id"] = [pl.concat_str(pl.lit(epoch), *position, separator="-")]
    if events["received_at"].has_nulls():
        sent = numbers(map(itemgetter(1), map(Message.timestamp, messages)))
        is_known = sent.is_between(0, values.END_OF_TIME, closed="left")
        instead["received_at"] = [pl.when(is_known).then(sent).otherwise("timestamp")]
    return events.with_columns(
        *(pl.coalesce(name, *others) for name, others in instead.items()),
        pl.when(~pl.col("is_left")).then("timestamp"),
        pl.when(pl.col("properties") != "{}").then("properties"),
    )


def holds_nul(column: pa.Array) -> bool:
    if column.type != pa.string() or not (data := column.buffers()[2]):
        return False
    return np.frombuffer(data, np.uint8).min() == 0


class _Chunk:
    """Each field is taken out of all the documents in turn. What then remains of one is its other keys."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._is_left = np.zeros(len(messages), bool)
        self._cells: list[Any] = []
        self._documents: list[Document] = [{}] * len(messages)
        self._keys: set[str] = set()
        payloads: list[Any] = list(map(Message.value, messages))
        try:  # Records that have only our own keys need no dict each, which halves the cost.
            self._cells = list(chain.from_iterable(map(msgspec.structs.astuple, map(_decode_fields, payloads))))
        except (msgspec.DecodeError, *_REFUSALS):
            self._documents = self._parse(payloads)
            self._keys.update(*self._documents)

    def columns(self) -> pa.RecordBatch:
        if not self._keys.isdisjoint(TELLING_KEYS):
            self._is_left |= [not TELLING_KEYS.isdisjoint(d) and bool(foreign_sign(d)) for d in self._documents]
        found = {name: self._texts(self._take(name)) for name in TEXTS if name != "url"}
        found["url"] = self._texts(self._urls())
        for name in TIMES:
            found[name], found[f"{name}_text"] = self._times(self._take(name))
        found["revenue"] = self._revenue(self._take("revenue"))
        found["properties"] = self._properties(self._take("properties"))
        return pa.RecordBatch.from_pydict(found | {"is_left": self._is_left})

    def _parse(self, payloads: list[Any]) -> list[Document]:
        documents, rest = [], iter(payloads)
        while len(documents) < len(payloads):
            try:
                documents.extend(map(_decode, rest))  # It keeps those before an error.
            except (msgspec.DecodeError, *_REFUSALS):
                self._is_left[len(documents)] = True
                documents.append({})
        return documents

    def _take(self, field: str) -> list[Any]:
        """The field's values, under either of its names. The list is empty where no document has it."""
        if self._cells:
            cells = self._cells[FIELDS.index(field) :: len(FIELDS)]
            return [] if cells[0] is None and cells.count(None) == len(cells) else cells
        names, found = self._keys & {field, WIRE_NAMES[field]}, repeat(None)
        if len(names) > 1:
            self._is_left |= [names <= document.keys() for document in self._documents]
        for name in names:
            found = map(dict.pop, self._documents, repeat(name), found)
        return list(found) if names else []

    def _urls(self) -> list[Any]:
        urls = self._take("url")
        if "page" not in self._keys:
            return urls
        pairs = zip(urls or repeat(None), self._documents, strict=False)
        return [others.pop("page") if not url and type(others.get("page")) is str else url for url, others in pairs]

    def _texts(self, given: list[Any]) -> pa.Array:
        if not given:
            return self._nulls(pa.string())
        with suppress(pa.ArrowException):
            if not holds_nul(texts := pa.array(given, pa.string())):
                return texts
        return pa.array(self._each(_text, given), pa.string())

    def _times(self, given: list[Any]) -> tuple[pa.Array, pa.Array]:
        """Those that are numbers, in milliseconds, and those that are text."""
        kinds = set(map(type, given))
        if kinds <= {str, NoneType}:
            return self._nulls(pa.int64()), pa.array(given, pa.string()) if given else self._nulls(pa.string())
        if kinds == {int}:
            with suppress(OverflowError):
                return _from_epochs(np.array(given, np.int64)), self._nulls(pa.string())
        numbers = self._each(_time, [None if type(value) is str else value for value in given])
        texts = [value if type(value) is str else None for value in given]
        return pa.array(numbers, pa.int64()), pa.array(texts, pa.string())

    def _revenue(self, given: list[Any]) -> pa.Array:
        if not given:
            return self._nulls(pa.int64())
        return pa.array(self._each(lambda amount: _revenue_units(str(amount)), given), pa.int64())

    def _properties(self, given: list[Any]) -> pa.Array:
        """As compact JSON, without the keys that name an address."""
        merged = self._documents
        if given:
            if not set(map(type, filter(None, given))) <= {dict}:
                self._is_left |= [bool(own) and type(own) is not dict for own in given]
                given = [own if type(own) is dict else None for own in given]
            merged = [
                others | own if others and own else own or others for others, own in zip(merged, given, strict=True)
            ]
        _drop_address_keys(list(filter(None, merged)))
        try:
            texts = [_encode(properties) if properties else None for properties in merged]
        except RecursionError:
            texts = self._each(_encode, merged)
        return pa.array(texts, pa.string())

    def _each(self, rule: Callable[[Any], Any], given: list[Any]) -> list[Any]:
        """What `rule` makes of each value that is there. Where it raises, the record is left out."""
        results: list[Any] = [None] * len(given)
        for row, value in enumerate(given):
            if value is not None:
                try:
                    results[row] = rule(value)
                except _REFUSALS:
                    self._is_left[row] = True
        return results

    def _nulls(self, kind: pa.DataType) -> pa.Array:
        return pa.nulls(len(self._documents), kind)


def _text(value: Any) -> str | None:
    return str(value) if type(value) is int and value.bit_length() <= 64 else values.text(value)


def _time(value: Any) -> int:
    return values.checked_time(JSON_RULES.read_time(value))


def _from_epochs(epochs: np.ndarray) -> pa.Array:
    divisors = np.select([epochs < 10**14, epochs < 10**17], [1, 1000], 1_000_000)
    return pa.array(np.where((epochs >= 0) & (epochs < 10**11), epochs * 1000, epochs // divisors))


def _times(numbers: pl.Series, texts: pl.Series) -> pl.Series:
    """Null where the rules refuse the text."""
    if texts.null_count() == len(texts):
        return numbers
    is_usual = texts.str.contains(_ISO)
    usual = texts if is_usual.all() else pl.select(pl.when(is_usual).then(texts)).to_series()
    with suppress(pa.ArrowInvalid):  # One names a day that there is not.
        nanoseconds = pl.Series(usual.to_arrow().cast(pa.timestamp("ns", "UTC")).cast(pa.int64()))
        numbers = numbers.zip_with(numbers.is_not_null(), nanoseconds // 1_000_000)
    return _asking(_time, numbers, numbers.is_null() & texts.is_not_null(), texts)


@lru_cache(maxsize=1 << 14)
def _revenue_units(text: str) -> int | None:
    if not text:
        return None
    if (units := values.revenue_units(values.amount(text)[0])) is None:
        raise ValueError("the amount moves to the properties")
    return units


def _drop_address_keys(level: list[Any]) -> None:
    """From these containers and all within them."""
    while level:
        objects = [container for container in level if type(container) is dict]
        if addresses := set(filter(names_address, set[str]().union(*objects))):
            for members in objects:
                for name in addresses.intersection(members):
                    del members[name]
        arrays = [container for container in level if type(container) is list] if len(objects) < len(level) else []
        inner = chain.from_iterable(chain(map(dict.values, objects), arrays))
        level = [value for value in inner if type(value) in _CONTAINERS]


def _cleaned(properties: pl.Series) -> pl.Series:
    """The rules are given each text that they might change. It becomes null if they refuse it."""
    may_be_too_deep = properties.str.count_matches(r"[\[{]") > values.MAX_NESTING
    is_doubtful = properties.str.contains(_MAY_CHANGE) | may_be_too_deep
    return _asking(_by_rules, properties, is_doubtful, properties)


def _by_rules(properties: str) -> str:
    return values.properties_text(values.json_value(json.loads(properties), JSON_RULES.privacy)) or "{}"


def _asking(rule: Callable[[str], Any], found: pl.Series, is_doubtful: pl.Series, texts: pl.Series) -> pl.Series:
    """`found`, but in each doubtful row what `rule` makes of the text, or null if it raises."""

    def answer(text: str) -> Any:
        with suppress(*_REFUSALS):
            return rule(text)

    if not len(rows := is_doubtful.arg_true()):
        return found
    return found.clone().scatter(rows, pl.Series(list(map(answer, texts[rows])), dtype=found.dtype))
