"""Whether one Avro schema can read what another wrote. Only this module knows of Apache's `avro` package."""

import warnings
from collections.abc import Iterator
from typing import Any

from ...common.errors import needing_extra
from ..wire.avro import Schema, parse_schema

with needing_extra("registry", "Comparing schemas"):
    import avro.schema
    from avro.compatibility import (
        ReaderWriterCompatibilityChecker,
        SchemaCompatibilityType,
        lookup_writer_field,
        schema_name_equals,
    )


def parse_record_schema(text: str) -> Schema:
    """Parse somebody else's schema, or raise ValueError with the reason."""
    try:
        schema, kind = parse_schema(text), _model(text).type
    except Exception as error:  # Besides their own errors, the parsers raise KeyError, TypeError and more.
        raise ValueError(f"it is not valid Avro ({type(error).__name__}: {str(error)[:200]})") from None
    if kind != "record":
        raise ValueError(f"it describes {kind} values, not records")
    return schema


def reading_problems(reader: Schema, writer: Schema) -> list[str]:
    """By Avro's rules of resolution, and one more: a changed logical type would be read in the wrong unit."""
    wanted, written = _model(reader.text), _model(writer.text)
    if not schema_name_equals(wanted, written):
        return [f"the record is written as {written.fullname} and read as {wanted.fullname}"]
    return [problem for field in wanted.fields for problem in _field_problems(field, written)]


def _model(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # About logical types that it does not know.
        return avro.schema.parse(text)


def _field_problems(field: Any, writer: Any) -> Iterator[str]:
    if (written := lookup_writer_field(writer, field)) is None:
        if not field.has_default:
            yield f"{field.name} is not written and has no default"
        return
    verdict = ReaderWriterCompatibilityChecker().get_compatibility(field.type, written.type)
    if verdict.compatibility is not SchemaCompatibilityType.compatible:
        yield f"{field.name} is written as {written.type} and read as {field.type}"
        return
    wanted = list(_logical_types(field.type, field.name))
    for path, logical in _logical_types(written.type, field.name):
        if (known := [kind for place, kind in wanted if place == path]) and logical not in known:
            yield f"{path} is written with {logical} and read with {' or '.join(known)}"


def _logical_types(schema: Any, path: str, inside: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Each plain value within a type, by its path."""
    match schema.type:
        case "union":
            for branch in schema.schemas:
                yield from _logical_types(branch, path, inside)
        case "array" | "map":
            yield from _logical_types(schema.items if schema.type == "array" else schema.values, f"{path}[]", inside)
        case "record":
            for field in schema.fields if schema.fullname not in inside else ():
                yield from _logical_types(field.type, f"{path}.{field.name}", (*inside, schema.fullname))
        case "null":
            pass
        case _:
            logical = schema.props.get("logicalType")
            if logical == "decimal":
                logical = f"decimal({schema.props.get('precision')}, {schema.props.get('scale', 0)})"
            yield path, f"the logical type {logical}" if logical else "no logical type"
