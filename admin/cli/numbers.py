"""Commands that show numbers."""

import logging
import re
import signal
from collections.abc import Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any

import typer
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from ...common.settings import Settings
from ...common.text import printable
from . import sheets
from .commands import command
from .events import Files, import_options, pop_import_options
from .options import Duration, Time
from .output import Show, progress_bar, table

log = logging.getLogger(__name__)
app = typer.Typer()

_FIGURES = re.compile(r"sum|min|max|p[\d.]+")
"""An aggregate's columns of its own numbers."""


@command(app, query="stats", csv=sheets.of_numbers)
def stats(settings: Settings, show: Show, **asked: Any) -> None:
    """Show the live numbers."""
    from ...analytics import stats

    report = stats(settings, **asked)
    show(report, render_stats(report, asked.get("by")))


@command(app, csv=sheets.of_differences)
def verify(
    settings: Settings,
    show: Show,
    start: Annotated[datetime | None, Time("--from", help="Compare only from this day on.")] = None,
    wait: Annotated[timedelta | None, Duration(help="How long the archive may stand still and behind.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**6, help="The most differences to show.")] = 50,
    code: Annotated[str | None, typer.Option("--app", metavar="MODULE:APP", help="Compare its aggregates too.")] = None,
) -> None:
    """Recompute every live number in SQL over the archive. Exit 1 on any difference, or if it cannot compare."""
    from ...analytics import verify

    report = verify(settings, start=start, wait=wait, limit=limit, app=code)
    parts = _verified(report, "", "clickstream replay")
    for name, compared in report["aggregates"].items():
        parts += _verified(compared, f"{name}: ", f"clickstream replay {name} --app {code}")
    if unlike := ", ".join(report["unlike_metrics"]):
        parts.append(f"But the metrics follow other settings than {unlike}, so their numbers do not fit together.")
    show(report, *parts, *report["outdated"].values())
    raise typer.Exit(not report["ok"])


def _verified(report: Mapping[str, Any], label: str, replay: str) -> list[Any]:
    """What to show of one group."""
    days, different = report["days"], report["different"]
    span = f"the {len(days):,} days from {days[0]} to {days[-1]}" if days[1:] else days[0] if days else "no day"
    outcome = f"{different:,} number(s) differ. `{replay}` rebuilds them" if different else "All agree"
    compared = f"Compared {report['counters']:,} counters with {report['records']:,} records, for {span}. {outcome}."
    return [different and table(report["differences"]), *(label + line for line in (compared, *report["notes"]))]


@command(app, import_options, query="stats", without=["site"], csv=sheets.of_numbers)
def try_(settings: Settings, show: Show, files: Files, **asked: Any) -> None:
    """Show the numbers in click files, through a local Kafka that is then thrown away."""
    from ...analytics import stats
    from ...analytics.parameters import check_choice
    from ...schemas.dimensions import DIMENSIONS
    from ..local.try_files import counted_files

    options = pop_import_options(asked)
    by = asked.setdefault("by", None if not show.is_for_people or asked.keys() & {"start", "end"} else "page")
    check_choice(by, "dimension", DIMENSIONS)
    for quiet in ("clickstream.common.web", "clickstream.consumers"):
        logging.getLogger(quiet).setLevel(logging.WARNING)
    for number in (signal.SIGTERM, signal.SIGHUP):  # So that the broker is stopped and its data removed.
        signal.signal(number, signal.default_int_handler)
    with progress_bar() as progress, counted_files(settings, files, options, progress) as (counted, imported):
        log.info("%s", imported)
        report = stats(counted, check_lag=False, **asked) | {"lag": 0}
    show(report, render_stats(report, by))


def render_stats(report: Mapping[str, Any], by: str | None) -> RenderableType:
    totals = report["totals"]
    parts: list[RenderableType] = [heading(report, report["currency"]), table([_readable(totals)])]
    if series := report.get("breakdown_series", report.get("series")):
        starts = ({report.get("breakdown_every", "start"): row["start"][:16] + row["start"][19:]} for row in series)
        parts.append(_table([start | _readable(row, by) for start, row in zip(starts, series, strict=True)]))
    if breakdown := report.get("breakdown"):
        parts.append(_table([_readable(row, by) for row in breakdown]))
    bots = f"{totals['bot_events']:,} event(s) came from bots, and {totals['duplicates']:,} were duplicates."
    return Group(*parts, *(Text(printable(note), "dim") for note in [bots, *report["notes"]]))


def heading(report: Mapping[str, Any], *more: str) -> Text:
    """The site, range and time zone that a report is for."""
    span = " ".join(f"{word} {report[word]}" for word in ("from", "to") if report[word]) or "all time"
    return Text(printable(", ".join([report["site"] or "All sites", span, report["timezone"], *more])), "bold")


def _table(rows: list[dict[str, Any]]) -> Table:
    for name in filter(_FIGURES.fullmatch, rows[0]):
        if not isinstance(rows[0][name], str):
            decimals = 2 * any((row[name] or 0) % 1 for row in rows)
            rows = [row | {name: _figure(row[name], decimals)} for row in rows]
    shown = table(rows)
    for column in shown.columns[list(rows[0]).index("events") :]:
        column.justify = "right"
    return shown


def _figure(number: float | None, decimals: int) -> str:
    """Two decimals would show a latency of 0.004 s as nothing."""
    if number is None:
        return ""
    if isinstance(number, int):
        return f"{Decimal(number):,.{decimals}f}"
    return f"{number:,.{decimals}f}" if not number or 1 <= abs(number) < 1e15 else f"{number:.4g}"


def _readable(row: Mapping[str, Any], by: str | None = None) -> dict[str, Any]:
    # An aggregate may have the name of one of its own columns.
    shown = {f"{by} " if by in row else str(by): row["value"]} if "value" in row else {}
    shown |= {name: row[name] for name in ("visitors", "sessions", "page_views", "events") if name in row}
    if "users" in row:
        is_known = row["users"] is not None
        shown["users"] = row["users"] if is_known else f"{row['users_at_least']:,} to {row['users_at_most']:,}"
    shown |= {name: row[name] for name in filter(_FIGURES.fullmatch, row)}
    if "sessions" in row:
        sessions = row["sessions"]
        minutes, seconds = divmod(round(row["duration_seconds"] / (sessions or 1)), 60)
        shown["bounce_rate"] = f"{row['bounces'] / sessions:.0%}" if sessions else ""
        shown["mean_session"] = f"{minutes}m {seconds:02}s" if sessions else ""
    return shown | ({"revenue": row["revenue"]} if "revenue" in row else {})
