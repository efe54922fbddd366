"""Redacting many events at once. Only the distinct values that may change are looked at one by one."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from . import LAYERS, REDACTED, Redactor
from .escapes import unescaped


def redact_columns(redactor: Redactor, events: pl.DataFrame) -> pl.DataFrame:
    """What `Redactor.record` gives for each row, in whichever columns there are."""
    changed = [events[name].replace(new) for name, new in _changes(redactor, events).items()]
    return events.with_columns(changed) if changed else events


def would_change(redactor: Redactor, events: pl.DataFrame) -> pl.Series:
    found = pl.repeat(False, len(events), eager=True)
    for name, new in _changes(redactor, events).items():
        found |= events[name].is_in(list(new)).fill_null(False)
    return found


def _changes(redactor: Redactor, events: pl.DataFrame) -> dict[str, dict[str, str]]:
    found = {}
    for name in REDACTED if redactor else ():
        if name in events and events[name].null_count() < len(events):
            texts = _suspects(redactor, events[name].unique().to_arrow().cast(pa.large_string()))
            if new := {text: new for text in texts if (new := redactor.field(name, text)) != text}:
                found[name] = new
    return found


def _suspects(redactor: Redactor, texts: pa.Array) -> list[str]:
    """Most texts with escapes hide no match, which is far quicker to find out for all of them as one text."""
    texts = texts.filter(_have(texts, redactor.signs))
    if not len(texts) or redactor.signs == redactor.plain_signs:
        return texts.to_pylist()
    is_suspect = _have(texts, r"\\")  # JSON's escapes are undone before its values' own.
    layer = "\0".join(texts.to_pylist())  # No event's text has a NUL, and no escape becomes one.
    for _ in range(LAYERS + 1):
        for each in {layer, layer.replace("+", " ")}:
            is_suspect |= _have(pa.array(each.split("\0"), pa.large_string()), redactor.plain_signs)
        if layer == (layer := unescaped(layer)):
            break
    return texts.filter(is_suspect).to_pylist()


def _have(texts: pa.Array, pattern: str) -> np.ndarray:
    """Arrow has RE2 too. Polars' patterns are of another dialect."""
    found = pc.call_function("match_substring_regex", [texts], pc.MatchSubstringOptions(pattern))
    return found.fill_null(False).to_numpy(zero_copy_only=False)
