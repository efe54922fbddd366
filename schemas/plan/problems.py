"""From a validator's errors to problems such as `items[].price: must be a number`.

A problem is made of the plan's own words. The one exception is the name of a property that the plan does not have.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from ..redaction import MARK
from .names import is_plain_name
from .violations import ANY_NAME, NOT_PLANNED

MAX_PROBLEMS = 10
"""Of one event."""

# The validator copies the value into each error, and tries every branch at every level.
_EXPLAINED_VALUES, _EXPLAINED_DEPTH = 300, 6
_OF_CONTENT = ("format", "pattern", "enum", "const", "minLength", "maxLength")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_INTO_VALUE = (
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems"),
)
_TYPES = {"string": "text", "boolean": "true or false", "null": "null", "number": "a number"}
_LIMITS = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "exclusiveMaximum": "must be less than {}",
    "minLength": "must have at least {} character(s)",
    "maxLength": "must have at most {} character(s)",
    "minItems": "must have at least {} item(s)",
    "maxItems": "must have at most {} item(s)",
    "minProperties": "must have at least {} key(s)",
    "maxProperties": "must have at most {} key(s)",
}
_REASONS = {
    "falseSchema": "is not allowed",
    "pattern": "does not match its pattern",
    "uniqueItems": "must not repeat an item",
    "propertyNames": "has a key that is not allowed",
    "oneOf": "must fit exactly one of its alternatives",
}

Path = tuple[str | int, ...]


class _Found(NamedTuple):
    path: Path
    field: str
    reason: str
    keyword: str
    types: tuple[str, ...] = ()


def explain(validator: Any, properties: dict[str, Any], is_removed: Callable[[str], bool]) -> tuple[str, ...]:
    """Why they are not valid. It is nothing where the pipeline is the cause, by redacting or removing something."""
    excerpt = _Excerpt()
    errors = list(validator.iter_errors(excerpt.of(properties, ())))
    unexcused = list(_found(errors, is_removed))
    if errors and not unexcused:
        return ()
    found = [each for each in unexcused if each.path not in excerpt.cut]
    if not found and excerpt.cut:
        return ("properties: do not fit the plan, and are too large or deep to say where",)
    return tuple(islice(dict.fromkeys(f"{each.field or 'properties'}: {each.reason}" for each in found), MAX_PROBLEMS))


def refusing_text(errors: Iterable[Any]) -> set[str]:
    """Of properties that are all text, those that these errors refuse for that alone."""
    found = set[str]()
    for error in errors:
        kind, keyword = error.kind, getattr(error.kind, "keyword", error.kind.name)
        if keyword in ("anyOf", "oneOf") and all(kind.context):
            found |= set.intersection(*map(refusing_text, kind.context))
        elif keyword == "type" or (keyword in ("enum", "const") and str not in map(type, _options(keyword, kind))):
            found.update(error.instance_path)
    return found


class _Excerpt:
    """The start of a value. An error about a part that was `cut` may be the excerpt's own."""

    def __init__(self) -> None:
        self.cut: set[Path] = set()
        self._left = _EXPLAINED_VALUES

    def of(self, value: Any, path: Path) -> Any:
        if (kind := type(value)) is not dict and kind is not list:
            return value
        room = 0 if len(path) >= _EXPLAINED_DEPTH else self._left if kind is dict else self._left // 2
        if len(value) > room:
            self.cut.add(path)
        items = list(islice(value.items() if kind is dict else enumerate(value), room))
        self._left -= len(items)
        kept = {key: self.of(item, (*path, key)) for key, item in items}
        return kept if kind is dict else list(kept.values())


def _found(errors: Iterable[Any], is_removed: Callable[[str], bool]) -> Iterator[_Found]:
    for error in errors:
        kind, path, field = error.kind, tuple(error.instance_path), _field(error)
        keyword = getattr(kind, "keyword", kind.name)
        if keyword == "required":
            if not is_removed(kind.property):
                yield _Found(path, _within(field, kind.property), "is missing", keyword)
        elif keyword in ("additionalProperties", "unevaluatedProperties"):
            for name in kind.unexpected:
                shown = _within(field, name if is_plain_name(name) else ANY_NAME)
                yield _Found((*path, name), shown, NOT_PLANNED, keyword)
        elif keyword == "type":
            if not (_is_redacted(error) and {"number", "integer"}.intersection(kind.types)):  # A number can be too.
                yield _wrong_type(path, field, kind.types)
        elif keyword in ("anyOf", "oneOf") and all(kind.context):
            yield from _nearest([list(_found(branch, is_removed)) for branch in kind.context], path, field)
        elif not (keyword in _OF_CONTENT and _is_redacted(error)):
            yield _Found(path, field, _reason(keyword, kind), keyword)


def _is_redacted(error: Any) -> bool:
    return type(error.instance) is str and MARK in error.instance


def _nearest(branches: list[list[_Found]], path: Path, field: str) -> list[_Found]:
    """The problems under the alternative that was most likely meant."""
    of_type = [[each for each in branch if each.types and each.path == path] for branch in branches]
    if all(of_type):
        return [_wrong_type(path, field, [name for wrong in of_type for name in wrong[0].types])]
    possible = (branch for branch, wrong in zip(branches, of_type, strict=True) if not wrong)
    return min(possible, key=lambda branch: (sum(each.keyword == "const" for each in branch), len(branch)))


def _wrong_type(path: Path, field: str, types: Iterable[str]) -> _Found:
    types = tuple(sorted(set(types), key=lambda name: (name == "null", name)))
    return _Found(path, field, f"must be {' or '.join(_TYPES.get(t, f'an {t}') for t in types)}", "type", types)


def _reason(keyword: str, kind: Any) -> str:
    if keyword in _LIMITS:
        return _LIMITS[keyword].format(kind.limit)
    if keyword == "format":
        return f"must have the format {kind.format}"
    if keyword == "multipleOf":
        return f"must be a multiple of {kind.multiple_of}"
    if keyword in ("enum", "const"):
        options = _options(keyword, kind)
        listed = " or ".join(json.dumps(option, ensure_ascii=False, default=str) for option in options[:20])
        return f"must be {listed}" if len(listed) <= 80 else f"must be one of its {len(options):,} value(s)"
    return _REASONS.get(keyword, f"breaks the rule {keyword}")


def _options(keyword: str, kind: Any) -> list[Any]:
    return kind.options if keyword == "enum" else [kind.expected_value]


def _field(error: Any) -> str:
    """Of the path, only the names that the schema itself has. The keys of a map are data."""
    keywords, is_named = iter(error.evaluation_path), []
    for keyword in keywords:
        if keyword in _INTO_VALUE:
            is_named.append(keyword == "properties")
        if keyword in _BY_NAME:
            next(keywords, None)
    field = ""
    for at, step in enumerate(error.instance_path):
        is_shown = at < len(is_named) and is_named[at]
        field = f"{field}[]" if type(step) is int else _within(field, step if is_shown else ANY_NAME)
    return field


def _within(field: str, name: str) -> str:
    return f"{field}.{name}" if field else name
