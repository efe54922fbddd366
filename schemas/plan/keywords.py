"""JSON Schema ignores a word that it does not know, so a slip in a schema would let every event pass."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

_WITH_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_WITH_SCHEMAS = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "additionalProperties", "unevaluatedProperties"),
    *("propertyNames", "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
)
_CHECKING = frozenset(
    {*_WITH_NAMED_SCHEMAS, *_WITH_SCHEMAS, "$ref", "$dynamicRef", "$recursiveRef", "enum", "const", "required"}
    | {"dependentRequired", "dependencies", "format", "pattern", "multipleOf", "uniqueItems"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
    | {f"{end}{of}" for end in ("min", "max") for of in ("Length", "Items", "Contains", "Properties")}
)
_OTHERS = frozenset({"type", "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"})
_MISSPELT = (_CHECKING | {"type"}) - {"not"}  # A `note` is no slip.


def slips(document: Any) -> Iterator[str]:
    """A misspelt keyword anywhere, or properties that are listed in place of a schema."""
    for schema in _schemas(document):
        for word in _unknown(schema):
            for meant in get_close_matches(word, _MISSPELT.difference(schema), 1, 0.8):
                yield f"has {word!r}, which checks nothing. Write {meant!r}, or begin a word of your own with x-"
    if type(document) is dict and _CHECKING.isdisjoint(document):
        for word in _unknown(document):
            yield f"has {word!r}, which checks nothing. Put it in 'properties', or begin a word of your own with x-"


def _unknown(schema: dict[str, Any]) -> list[str]:
    return [word for word in schema if word not in _CHECKING | _OTHERS and not word.startswith(("$", "x-"))]


def _schemas(value: Any) -> Iterator[dict[str, Any]]:
    if type(value) is list:
        for item in value:
            yield from _schemas(item)
    elif type(value) is dict:
        yield value
        for word, inner in value.items():
            if word in _WITH_NAMED_SCHEMAS and type(inner) is dict:
                yield from _schemas(list(inner.values()))
            elif word in _WITH_SCHEMAS:
                yield from _schemas(inner)
