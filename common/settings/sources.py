"""The settings file and the environment, each read as nested tables that are not yet checked."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import ClickstreamError

DEFAULT_FILE = Path("clickstream.toml")
_PREFIX = "CLICKSTREAM_"
# Kubernetes sets variables such as CLICKSTREAM_PORT for any service named clickstream.
_SERVICE_LINK = re.compile(r"(?!.*__)CLICKSTREAM(_\w+)?_(SERVICE_(HOST|PORT)\w*|PORT(_\d+_\w+)?)")
_ONLY_TEXT = ("visitor_key", "erasure_key", "bootstrap_servers", "password")


def read_file(file: str | Path | None) -> dict[str, Any]:
    if file is None and not DEFAULT_FILE.exists():
        return {}
    path = Path(file or DEFAULT_FILE)
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ClickstreamError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise ClickstreamError(f"{path} is not TOML in UTF-8: {error}.") from None


def read_environment() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, text in sorted(os.environ.items()):
        if not name.startswith(_PREFIX) or not text or _SERVICE_LINK.fullmatch(name):
            continue
        path = name.removeprefix(_PREFIX).lower().split("__")
        value: Any = text
        # Below a table, as with a password under kafka.client, a bracket is only text.
        if text[0] in "[{" and len(path) < 3 and path[-1] not in _ONLY_TEXT:
            try:
                value = json.loads(text)
            except ValueError as error:
                raise ClickstreamError(f"{name} is not valid JSON: {error}.") from None
        for key in reversed(path):
            value = {key: value}
        values = merged(values, value)
    return values


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both_tables else value
    return result


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested tables as dotted keys."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
