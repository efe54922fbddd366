"""Redacting many events at once. Only the distinct values that may change are looked at one by one."""

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from . import REDACTED, Redactor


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
            texts = events[name].unique().to_arrow().cast(pa.large_string())
            # Arrow has RE2 too. Polars' patterns are of another dialect.
            suspects = texts.filter(
                pc.call_function("match_substring_regex", [texts], pc.MatchSubstringOptions(redactor.signs))
            )
            if new := {text: new for text in suspects.to_pylist() if (new := redactor.field(name, text)) != text}:
                found[name] = new
    return found
