"""A first plan, from the names and types that the archive's events have. No value is copied."""

import json
import re
from collections import Counter
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from xxhash import xxh32_hexdigest

from ...analytics.queries.scope import open_scope, within
from ...analytics.ranges import Range
from ...common.errors import ClickstreamError
from ...common.settings import Settings
from ...schemas.plan.checking import read_properties
from ...schemas.plan.folder import event_type_of
from ...schemas.plan.names import TYPE_KEYWORD, added_properties, is_plain_name

MAX_TYPES = 500
MAX_NAMES = 200
"""An object with more is taken for a map, whose keys are data."""
MAX_DEPTH = 5

_JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
_OF_FIELDS = {"revenue": "number", "currency": "string"}
_FILE_NAME = re.compile(r"(?!(?i:con|prn|aux|nul|com\d|lpt\d)(\.|$))[\w$][\w$ .()+-]{0,99}", re.ASCII)
_PERSONAL = re.compile(r"(@|%40).*\.|\d{5}|[0-9a-f]{8}-[0-9a-f]{4}-|\[redacted\]")


class _Shape:
    """What the values at one place have been."""

    def __init__(self, depth: int = 0) -> None:
        self.types, self._depth, self._users = Counter[str](), depth, set[str]()
        self._names: dict[str, _Shape] | None = {}
        self._items: _Shape | None = None

    def see(self, value: Any, events: int, users: list[str]) -> None:
        self.types[_JSON_TYPES.get(type(value), "null")] += events
        if len(self._users) < 2:
            self._users.update(users)
        if self._depth == MAX_DEPTH:
            return
        if type(value) is list and value:
            self._items = self._items or _Shape(self._depth + 1)
            for item in value:
                self._items.see(item, events, users)
        elif type(value) is dict and (names := self._names) is not None:
            for name, item in value.items():
                if name not in names and len(names) < MAX_NAMES and is_plain_name(name):
                    names[name] = _Shape(self._depth + 1)
                if name in names:
                    names[name].see(item, events, users)
            if len(names) == MAX_NAMES:
                self._names = None

    def names(self) -> dict[str, "_Shape"]:
        """Below the top, a key that one user alone has sent, and not always, may well be that user's data."""
        return {
            name: shape
            for name, shape in sorted((self._names or {}).items())
            if not self._depth or len(shape._users) > 1 or shape.types.total() == self.types["object"]
        }

    def schema(self) -> dict[str, Any]:
        types, names = sorted(self.types), self.names()
        if types == ["null"]:
            return {}
        schema: dict[str, Any] = {"type": types if types[1:] else types[0]}
        if names:
            schema["properties"] = {name: shape.schema() for name, shape in names.items()}
        if required := [name for name, shape in names.items() if shape.types.total() == self.types["object"]]:
            schema["required"] = required
        return schema | ({"items": self._items.schema()} if self._items else {})


def draft_plan(
    settings: Settings,
    folder: Path,
    *,
    site: str | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
) -> dict[str, Any]:
    """Write a file for each event type that the folder has none for."""
    shapes, left_out = _survey(settings, site, Range.between(start, end, settings.zone))
    folder.mkdir(parents=True, exist_ok=True)
    taken, planned, rows = {file.name.lower() for file in folder.iterdir()}, _planned(folder), []
    for event_type, shape in shapes.items():
        is_new, file = event_type not in planned, planned.get(event_type) or _file_for(event_type, folder, taken)
        if is_new:
            with file.open("x", encoding="utf-8") as new:
                new.write(json.dumps(_document(event_type, shape, file), indent=2, ensure_ascii=False) + "\n")
            taken.add(file.name.lower())
        mixed = [name for name, each in shape.names().items() if len((+each.types).keys() - {"null"}) > 1]
        row = {"event_type": event_type, "events": shape.types.total(), "file": str(file), "written": is_new}
        rows.append(row | {"mixed_types": mixed})
    note = f"{left_out:,} event(s) are left out: their type is too rare or looks like data, or they are not JSON."
    return {"types": rows, "notes": [note] if left_out else []}


def _survey(settings: Settings, site: str | None, span: Range) -> tuple[dict[str, _Shape], int]:
    with open_scope(settings, site, span, None, "records") as scope:
        source, execute = f"FROM kept WHERE {within('timestamp', span)}", scope.connection.execute
        commonest = f"SELECT event_type {source} GROUP BY ALL ORDER BY count(*) DESC, event_type LIMIT {MAX_TYPES}"
        if not (types := [name for (name,) in execute(commonest).fetchall()]):
            raise ClickstreamError(f"There is nothing to draft a plan from. {scope.why_empty()}")
        shapes = {name: _Shape() for name in types if name and not _PERSONAL.search(name)}
        added, left_out = {name: added_properties(name) for name in shapes}, 0
        found = execute(f"SELECT event_type, properties, count(*), min(user_id), max(user_id) {source} GROUP BY ALL")
        while some := found.fetchmany(2048):
            for event_type, text, events, *users in some:
                try:
                    shape, properties = shapes[event_type], read_properties(text)
                except (KeyError, ValueError):
                    left_out += events
                    continue
                shape.see({n: value for n, value in properties.items() if n not in added[event_type]}, events, users)
    return {name: shape for name, shape in shapes.items() if shape.types}, left_out


def _document(event_type: str, shape: _Shape, file: Path) -> dict[str, Any]:
    for name, kind in _OF_FIELDS.items():  # Where the property is absent, the event's field stands in for it.
        if name in shape.names():
            shape.names()[name].types[kind] += 0
    named = {} if file.stem == event_type else {TYPE_KEYWORD: event_type}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | named | shape.schema()


def _planned(folder: Path) -> dict[str, Path]:
    found = {}
    for file in sorted(folder.glob("*.json")):
        document = None
        with suppress(OSError, ValueError, RecursionError):  # A file that is being edited is still somebody's.
            document = json.loads(file.read_bytes())
        found[event_type_of(file, document)] = file
    return found


def _file_for(event_type: str, folder: Path, taken: set[str]) -> Path:
    """A name that every system allows, and that is no other's where case does not count."""
    if _FILE_NAME.fullmatch(event_type) and f"{event_type}.json".lower() not in taken:
        return folder / f"{event_type}.json"
    words = "_".join(re.findall(r"[A-Za-z0-9]+", event_type))[:60] or "event"
    return folder / f"{words}-{xxh32_hexdigest(event_type.encode())}.json"
