"""Reading a plan's folder into validators. A reference can reach the folder's own files, and nothing else."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from pydantic import AnyUrl, TypeAdapter

from ...common.errors import ClickstreamError, needing_extra
from .keywords import slips
from .names import TYPE_KEYWORD

with needing_extra("plan", "A tracking plan"):
    import jsonschema_rs

MAX_FILE_BYTES = 1 << 20
MAX_SCHEMA_NESTING = 64
MAX_BACKTRACKED_TEXT = 1000

_BASE = "file:///tracking-plan/"
_WAY_OUT = "Mend it, or change tracking_plan.path."


class Entry(NamedTuple):
    validator: Any
    declared: frozenset[str]
    """The names that the schema has for the properties themselves, and not for what is nested in them."""


def read_entries(folder: Path) -> dict[str, Entry]:
    """By event type. Files in subfolders are only there to be referred to."""
    try:
        documents = {file: _document(file, folder) for file in _files(folder)}
    except OSError as error:
        raise ClickstreamError(
            f"The tracking plan cannot be read: {error.filename}: {error.strerror}.\n"
            "Check tracking_plan.path. `clickstream plan draft FOLDER` makes a first plan."
        ) from None
    uris = {file: _BASE + quote(file.relative_to(folder).as_posix()) for file in documents}
    known = {unquote(uris[file]): document for file, document in documents.items()}
    known |= {str(each["$id"]): each for each in documents.values() if type(each) is dict and "$id" in each}

    def retrieve(uri: str) -> Any:
        if unquote(uri) not in known:
            raise LookupError("a reference can only be to a file of the plan")
        return known[unquote(uri)]

    entries, files = dict[str, Entry](), dict[str, Path]()
    for file, document in documents.items():
        entry = _entry(file, document, uris[file], retrieve)
        if file.parent == folder:
            if (first := files.setdefault(name := event_type_of(file, document), file)) != file:
                raise _broken(file, f"is for the event type {name!r}, and so is {first.name}")
            entries[name] = entry
    if not entries:
        raise ClickstreamError(
            f"The tracking plan {folder} has no file such as purchase.json.\n"
            "Check tracking_plan.path. `clickstream plan draft FOLDER` makes a first plan."
        )
    return entries


def event_type_of(file: Path, document: Any) -> str:
    name = unicodedata.normalize("NFC", file.stem)  # macOS may keep an accent apart from its letter.
    name = document.get(TYPE_KEYWORD, name) if type(document) is dict else name
    if type(name) is not str or not name:
        raise _broken(file, f"has an {TYPE_KEYWORD} that is not a name")
    return name


def depth_of(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if type(each) in (dict, list)]:
        depth, level = depth + 1, [item for each in level for item in (each.values() if type(each) is dict else each)]
    return depth


def _files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.suffix.lower() == ".json":
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _files(path)


def _document(file: Path, folder: Path) -> Any:
    if not file.resolve().is_relative_to(folder.resolve()):
        raise _broken(file, "is a link that leads out of the folder")
    if file.stat().st_size > MAX_FILE_BYTES or not file.is_file():
        raise _broken(file, f"is not a file of at most {MAX_FILE_BYTES >> 20} MiB")
    try:
        document = json.loads(file.read_bytes())
        if depth_of(document) > MAX_SCHEMA_NESTING:
            raise RecursionError
    except ValueError as error:
        raise _broken(file, f"is not JSON in UTF-8: {error}") from None
    except RecursionError:
        raise _broken(file, f"is nested more than {MAX_SCHEMA_NESTING} deep") from None
    if type(document) not in (dict, bool):
        raise _broken(file, "is not a JSON Schema, which is an object")
    if slip := next(slips(document), None):
        raise _broken(file, slip)
    return document


def _entry(file: Path, document: Any, uri: str, retrieve: Callable[[str], Any]) -> Entry:
    options: dict[str, Any] = {"retriever": retrieve, "base_uri": uri, "validate_formats": True, "formats": _FORMATS}
    options["pattern_options"] = jsonschema_rs.RegexOptions()  # Its time is linear in the text.
    try:
        try:
            validator = jsonschema_rs.validator_for(document, **options)
        except jsonschema_rs.ValidationError:
            options["keywords"] = {"pattern": _Backtracking}
            validator = jsonschema_rs.validator_for(document, **options)
        resolver = jsonschema_rs.Registry([(uri, document)], retriever=retrieve).resolver(uri)
        return Entry(validator, frozenset(_declared({"$ref": uri}, resolver, set())))
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        place = "/".join(map(str, getattr(error, "instance_path", ())))
        cause = str(error).splitlines()[0].replace(_BASE, "")[:300]
        raise _broken(file, f"is not a valid JSON Schema{f' at {place}' * bool(place)}: {cause}") from None


def _declared(schema: Any, resolver: Any, seen: set[tuple[str, str]]) -> Iterator[str]:
    if type(schema) is not dict:
        return
    yield from (*schema.get("properties", ()), *schema.get("required", ()))
    parts = [part for keyword in ("allOf", "anyOf", "oneOf") for part in schema.get(keyword, ())]
    for part in (*parts, *map(schema.get, ("if", "then", "else", "not"))):
        yield from _declared(part, resolver, seen)
    if "$ref" in schema and (place := (resolver.base_uri, schema["$ref"])) not in seen:
        seen.add(place)
        found = resolver.lookup(schema["$ref"])
        yield from _declared(found.contents, found.resolver, seen)


class _Backtracking:
    """`pattern`, in a schema that looks around or refers back. That can take minutes on a long text, so none fits."""

    def __init__(self, _parent: Any, pattern: Any, _path: Any) -> None:
        try:
            self._fits = self._compiled(pattern, jsonschema_rs.RegexOptions())
            self._longest = None
        except jsonschema_rs.ValidationError:
            self._fits = self._compiled(pattern, jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000))
            self._longest = MAX_BACKTRACKED_TEXT

    def validate(self, instance: Any) -> None:
        if type(instance) is str and (len(instance) > (self._longest or len(instance)) or not self._fits(instance)):
            raise ValueError("no match")

    @staticmethod
    def _compiled(pattern: Any, options: Any) -> Callable[[str], bool]:
        return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options, offline=True).is_valid


def _format(parse: Callable[[str], object], shape: str) -> Callable[[str], bool]:
    """The parsers take more than the format means, such as a date alone, so the text's start has a `shape` too."""
    has_shape = re.compile(shape).match

    def fits(text: str) -> bool:
        try:
            parse(text.upper())
        except ValueError:
            return False
        return bool(has_shape(text))

    return fits


# pydantic names these formats for values that JSON Schema's own would refuse: a time with no zone, a duration with a
# fraction or a sign, and a URL as browsers write it.
_FORMATS = {
    "date-time": _format(datetime.fromisoformat, ".{13}:"),
    "time": _format(time.fromisoformat, "..:"),
    "duration": _format(TypeAdapter(timedelta).validate_python, "-?P"),
    "uri": _format(TypeAdapter(AnyUrl).validate_python, r"\S+\Z"),
}


def _broken(file: Path, fault: str) -> ClickstreamError:
    return ClickstreamError(f"The tracking plan's {file} {fault.rstrip('.')}.\n{_WAY_OUT}")
