"""The operator's own SQL."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, overload

import duckdb
import polars as pl
import pyarrow as pa

from ...common.errors import ClickstreamError
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.text import distinct_names, printable, repair
from ...consumers.archive.table import SCHEMA
from ...consumers.tables.reading import first_line
from ...consumers.tables.views import session_columns
from ..parameters import Asked, End, Site, Start, declared
from ..ranges import Range
from .frames import to_frame
from .scope import Scope, open_scope, within

_CATALOGUE = ("show", "information_schema", "duckdb_views", "duckdb_columns")


class Rows(list[dict[str, Any]]):
    columns: Sequence[str] = ()
    """Known even where there are no rows."""


@overload
def sql(
    settings: Settings,
    query: str,
    *,
    site: str | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    limit: int = ...,
    timeout: timedelta | None = None,
    progress: Progress = ...,
    frame: Literal[False] = False,
) -> list[dict[str, Any]]: ...
@overload
def sql(
    settings: Settings,
    query: str,
    *,
    site: str | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    limit: int = ...,
    timeout: timedelta | None = None,
    progress: Progress = ...,
    frame: Literal[True],
) -> pl.DataFrame: ...
@declared
def sql(
    settings: Settings,
    query: Annotated[str, Asked("DuckDB's SQL.", metavar="QUERY")],
    *,
    site: Site = None,
    start: Start = None,
    end: End = None,
    limit: Annotated[int, Asked("More rows than this are an error.")] = 100_000,
    timeout: timedelta | None = None,
    progress: Progress = no_progress,
    frame: bool = False,
) -> list[dict[str, Any]] | pl.DataFrame:
    """The rows that `clickstream sql --json` prints, of which more than `limit` is an error. Or a `frame` of any size.

    The query can read and write files as this process can, so it must never come from a stranger.
    """
    with _with_views(settings, query, site, Range.between(start, end, settings.zone), timeout, progress) as scope:
        found = Rows()
        try:
            if not scope.connection.extract_statements(query := repair(query)):
                raise ClickstreamError("The query is empty. Try: SELECT count(*) FROM events")
            result = scope.connection.sql(query)
            if frame:
                return to_frame(result)
            if result is None:
                return found
            batches = result.to_arrow_reader(2048)
            found.columns = distinct_names(batches.schema.names)
            for batch in batches:
                found += map(_json_ready, batch.rename_columns(found.columns).to_pylist())
                if len(found) > limit:
                    raise ClickstreamError(
                        f"The query gives more than {limit:,} rows. Add a LIMIT, raise --limit, or use `export`."
                    )
        except duckdb.OutOfMemoryException:
            raise
        except (duckdb.Error, pa.ArrowException, OSError, OverflowError, ValueError) as error:
            raise ClickstreamError(f"{first_line(error)}\n{_advice(error)}") from None
    return found


@contextmanager
def _with_views(
    settings: Settings, query: str, site: str | None, span: Range, timeout: timedelta | None, progress: Progress
) -> Iterator[Scope]:
    """Making a view is work, so a query gets only those that it may name. `SHOW` and the catalogue get all."""
    words = set(re.findall(r"\w+", query.lower()))
    needs = "sessions" if words & {"sessions", *_CATALOGUE} else "events" if "events" in words else "records"
    with open_scope(settings, site, span, timeout, needs, progress=progress) as scope:
        run = scope.connection.execute
        if needs != "records":
            names = ", ".join(f'"{name}"' for name in (*SCHEMA.names, "person_id"))
            run(f"CREATE VIEW events AS SELECT {names} FROM {scope.events()}")
        if needs == "sessions":
            run(f"""CREATE VIEW sessions AS SELECT {session_columns(scope.definition)} FROM {scope.sessions()}
                WHERE {within("started_at", span)}""")
        run("SET search_path = 'main,ours'")
        yield scope


def _advice(error: Exception) -> str:
    hints = [line.strip() for line in str(error).splitlines()[1:] if line.strip().startswith("Candidate bindings")]
    return printable(hints[0]) if hints else "The views are events and sessions. `DESCRIBE events` lists the columns."


def _json_ready(value: Any) -> Any:
    match value:
        case dict():
            return {key: _json_ready(item) for key, item in value.items()}
        case pa.MonthDayNano():
            return (value.months * 30 + value.days) * 86_400 + value.nanoseconds / 1e9
        case list() | tuple():
            return list(map(_json_ready, value))
        case Decimal():
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case float():
            return value if math.isfinite(value) else str(value)
        case date() | time():
            return value.isoformat()
        case bytes():
            return value.hex()
        case _:
            return value if value is None or isinstance(value, str | int) else str(value)
