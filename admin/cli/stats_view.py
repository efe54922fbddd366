"""The numbers of `stats`, for people."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from ...common.text import printable
from .output import table


def render_stats(report: Mapping[str, Any], by: str | None) -> RenderableType:
    totals = report["totals"]
    parts: list[RenderableType] = [heading(report, report["currency"]), table([_readable(totals)])]
    if series := report.get("breakdown_series", report.get("series")):
        parts.append(table([{"start": row["start"][:16] + row["start"][19:]} | _readable(row, by) for row in series]))
    if breakdown := report.get("breakdown"):
        parts.append(table([_readable(row, by) for row in breakdown]))
    bots = f"{totals['bot_events']:,} event(s) came from bots, and {totals['duplicates']:,} were duplicates."
    return Group(*parts, *(Text(printable(note), "dim") for note in [bots, *report["notes"]]))


def heading(report: Mapping[str, Any], *more: str) -> Text:
    """The site, range and time zone that a report is for."""
    span = " ".join(f"{word} {report[word]}" for word in ("from", "to") if report[word]) or "all time"
    return Text(printable(", ".join([report["site"] or "All sites", span, report["timezone"], *more])), "bold")


def _readable(row: Mapping[str, Any], by: str | None = None) -> dict[str, Any]:
    shown = {str(by): row["value"]} if "value" in row else {}
    shown |= {name: row[name] for name in ("visitors", "sessions", "page_views", "events", "sum") if name in row}
    if "sessions" in row:
        sessions = row["sessions"]
        minutes, seconds = divmod(round(row["duration_seconds"] / (sessions or 1)), 60)
        shown["bounce_rate"] = f"{row['bounces'] / sessions:.0%}" if sessions else ""
        shown["mean_session"] = f"{minutes}m {seconds:02}s" if sessions else ""
    return shown | ({"revenue": row["revenue"]} if "revenue" in row else {})
