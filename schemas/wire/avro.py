"""Every Avro schema that has ever been written, the header that names each, and the current one's fields."""

import json
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from importlib import resources
from typing import Any, NamedTuple

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form
from pydantic.alias_generators import to_snake

SINGLE_OBJECT = b"\xc3\x01"
CONFLUENT = b"\x00"


class Schema(NamedTuple):
    text: str
    parsed: Any
    header: bytes


def parse_schema(text: str) -> Schema:
    parsed = fastavro.parse_schema(json.loads(text))
    digest = fingerprint(to_parsing_canonical_form(parsed), "CRC-64-AVRO")
    return Schema(text, parsed, SINGLE_OBJECT + bytes.fromhex(digest))


def confluent_header(schema_id: int) -> bytes:
    return CONFLUENT + schema_id.to_bytes(4)


def header_size(value: bytes) -> int:
    """A magic number, then a registry's id or a fingerprint."""
    return 5 if value.startswith(CONFLUENT) else 10


# Oldest first. A file is never changed or removed once released.
FILES = ("click_event.v1.avsc",)
SCHEMAS = tuple(parse_schema(resources.files("clickstream.schemas").joinpath(name).read_text()) for name in FILES)
CURRENT = SCHEMAS[-1]


FIELD_NAMES = {field["name"]: sys.intern(to_snake(field["name"])) for field in json.loads(CURRENT.text)["fields"]}
"""Each field's name on the wire, with its name in Python. Those are interned, as every event is looked up by them."""
WIRE_NAMES = {name: wire for wire, name in FIELD_NAMES.items()}
FIELDS = tuple(WIRE_NAMES)


def _long(number: int) -> bytes:
    rest, out = number << 1 ^ number >> 63, bytearray()
    while rest > 0x7F:
        out.append(rest & 0x7F | 0x80)
        rest >>= 7
    out.append(rest)
    return bytes(out)


def _bytes_of(field: Mapping[str, Any]) -> str:
    """A Python expression for one field of `record`, which is text or a long, and may be null."""
    value, is_text = f"record.get({FIELD_NAMES[field['name']]!r})", "string" in field["type"]
    if not isinstance(field["type"], list):
        return f"sizes[len(data := {value}.encode())], data" if is_text else f"long({value})"
    present = "union_sizes[len(data := value.encode())] + data" if is_text else "b'\\x02' + long(value)"
    return f"b'\\x00' if (value := {value}) is None else {present}"


class _Sizes(dict[int, bytes]):
    """What precedes text of each size."""

    def __init__(self, branch: bytes) -> None:
        super().__init__({size: branch + _long(size) for size in range(2048)})
        self._branch = branch

    def __missing__(self, size: int) -> bytes:
        return self._branch + _long(size)


# One expression for the whole schema, built as `namedtuple` builds its methods. A loop takes 40 % longer.
encode_record: Callable[[Mapping[str, Any]], bytes] = eval(
    f"lambda record: b''.join((header, {', '.join(map(_bytes_of, CURRENT.parsed['fields']))}))",
    {"header": CURRENT.header, "sizes": _Sizes(b""), "union_sizes": _Sizes(b"\x02"), "long": lru_cache(256)(_long)},
)
"""Fields that have been checked. fastavro takes four times as long, and a test holds the two equal."""
