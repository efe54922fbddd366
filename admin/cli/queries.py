"""Commands that query the archive."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import typer
from rich.console import RenderableType
from rich.text import Text

from ...common.settings import Settings
from ...common.text import printable
from ...common.times import format_duration
from ...schemas.values import NONE
from . import sheets
from .commands import command
from .numbers import heading
from .output import Show, console, progress_bar, table, without

T = TypeVar("T")

app = typer.Typer()

_QUIET_SECONDS = 1
_COMPARED = ("users", "converters", "revenue", "goal_revenue")


@command(app, query="funnel", csv=sheets.of_funnel)
def funnel(settings: Settings, show: Show, **asked: Any) -> None:
    """Count the people who go through steps in order. --where and --by look at the first step."""
    from ...analytics import funnel

    report = _run(funnel, settings, asked)
    rows = [
        {
            "step": step["step"],
            "users": step["users"],
            "of_first": _percent(step["rate"]),
            "of_previous": _percent(step["step_rate"]),
            "median_time": _length(step["median_seconds"]),
        }
        for step in report["steps"]
    ]
    values = [
        {f"by {asked['by']}": row["value"]}
        | {f"step {n}": step["users"] for n, step in enumerate(row["steps"], 1)}
        | {"converted": _percent(row["steps"][-1]["rate"])}
        for row in report.get("breakdown", ())
    ]
    _show(
        show,
        report,
        table(rows, f"Within {format_duration(asked['window'])}"),
        values and table(values),
        _more(report),
        *_listed(report),
    )


@command(app, query="retention", csv=sheets.of_retention)
def retention(settings: Settings, show: Show, **asked: Any) -> None:
    """Show who comes back, by their first day or week. The range and --where look at their first --start."""
    from ...analytics import retention

    report, every = _run(retention, settings, asked), asked["every"]
    first = 0 if report["return_step"] else 1  # Or period 0 would be all of the cohort.
    cells = [period for cohort in report["cohorts"] for period in cohort["periods"][first:]]
    blank = {f"+{n}": "" for n in sorted({period["period"] for period in cells})}
    rows = [
        {f"first {every}": cohort["start"][:10], "users": cohort["users"]}
        | blank
        | {f"+{p['period']}": ("" if p["finished"] else "*") + _percent(p["rate"]) for p in cohort["periods"][first:]}
        for cohort in report["cohorts"]
    ]
    legend = [f"+0 is the rest of the first {every}."] * (not first and bool(rows))
    legend += [f"* This {every} is not over."] * any(not period["finished"] for period in cells)
    _show(show, report, rows and table(rows), show.is_for_people and Text(" ".join(legend), "dim"), *_listed(report))


@command(app, query="paths", csv=sheets.of_paths)
def paths(settings: Settings, show: Show, **asked: Any) -> None:
    """Show what comes next after a step in a session, or before it. The range and --where look at the step."""
    from ...analytics import paths

    report, side = _run(paths, settings, asked), "before" if asked["before"] else "next"
    rows = [{side: row["value"]} | without(row, "value") | {"share": _percent(row["share"])} for row in report["paths"]]
    total = Text(printable(f"{asked['step']}: {report['total']:,} time(s), by {report['users']:,} user(s)."))
    _show(show, report, rows and total, rows and table(rows), _more(report), *_listed(report))


@command(app, query="journey", csv=sheets.of_journey)
def journey(settings: Settings, show: Show, **asked: Any) -> None:
    """Show one person's sessions in order, before and after signing in."""
    from ...analytics import journey

    report = _run(journey, settings, asked)
    parts = []
    for session in report["sessions"]:
        facts = [session[name] for name in ("user_id", "site", "channel", "referrer", "country", "device")]
        facts = [session["started_at"][:10], _length(session["duration_seconds"]), *facts]
        rows = [
            {"time": event["timestamp"][11:19]}
            | {name: event[name] for name in ("event_type", "page", "element", "revenue", "currency")}
            for event in session["timeline"]
        ]
        parts += Text(printable(", ".join(fact for fact in facts if fact != NONE))), table(rows)
    _show(show, report, *parts)


@command(app, query="explore", csv=sheets.of_numbers)
def explore(settings: Settings, show: Show, **asked: Any) -> None:
    """Count distinct users, sessions, events and revenue for any range, under filters."""
    from ...analytics import explore

    report = _run(explore, settings, asked)
    series = [row | {"start": row["start"][:16] + row["start"][19:]} for row in report.get("series", ())]
    values = [{f"by {asked['by']}": row["value"]} | _measures(row, asked) for row in report.get("breakdown", ())]
    before = report.get("previous")
    against = before and Text(f"The period before is {before['from'][:16]} to {before['to'][:16]}.", "dim")
    tables = (table(rows) for rows in ([_measures(report["totals"], asked)], series, values) if rows)
    _show(show, report, *tables, against, _more(report))


def _measures(row: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    """Those that fit a terminal, each with its change."""
    # Beside a product, the goal's revenue would be that of whole baskets.
    earnings = ["units", "revenue"] if "units" in row else ["goal_revenue", "revenue_per_user", "revenue_per_order"]
    names = ["users", "converters", "conversion_rate", *earnings]
    shown = {}
    for name in names if "converters" in row else without(row, "value", "previous", "change"):
        value, change = row[name], row.get("change", {}).get(name)
        if name == "units":  # They are fractions only for what is sold by measure.
            value, change = (each if each is None or each % 1 else int(each) for each in (value, change))
        if name != "conversion_rate":
            shown[name] = value
            if "change" in row and (name in _COMPARED or asked.get("sort") == f"change.{name}"):
                shown[f"± {name}"] = "" if change is None else f"{change:+,.{0 if isinstance(change, int) else 2}f}"
        else:
            interval = f" ({_percent(row['conversion_low'])} to {_percent(row['conversion_high'])})"
            shown["rate (95% interval)"] = "" if value is None else _percent(value) + interval
            shown |= {"± rate": "" if change is None else f"{100 * change:+.1f} pt"} if "change" in row else {}
    return shown


@command(app, query="people", csv=sheets.of_people)
def people(settings: Settings, show: Show, **asked: Any) -> None:
    """List the people behind a number of `explore`: its users, or with --goal its converters."""
    from ...analytics import people

    report = _run(people, settings, asked)
    _show(show, report, *_listed(report))


def _listed(report: Mapping[str, Any]) -> list[RenderableType]:
    if "people" not in report:
        return []
    is_one_site = len({person["site"] for person in report["people"]}) == 1
    rows = [
        without(person, *["site"] * is_one_site)
        | {"first_seen": person["first_seen"][:10], "last_seen": person["last_seen"][:16]}
        | {"traits": json.dumps(person["traits"], ensure_ascii=False) if person["traits"] else ""}
        for person in report["people"]
    ]
    is_cut = len(rows) < report["people_count"]
    count = Text(f"People: {report['people_count']:,}." + " These were seen last. --limit shows more." * is_cut)
    return [table(rows), count, Text("Sessions and revenue are over all history.", "dim")] if rows else [count]


def _more(report: Mapping[str, Any]) -> Text | None:
    return Text("There are more rows. --limit shows them.", "dim") if report.get("truncated") else None


@command(app, query="sql", csv=sheets.of_sql)
def sql(settings: Settings, show: Show, **asked: Any) -> None:
    """Run SQL over the archive's views, events and sessions."""
    from ...analytics import sql

    rows = _run(sql, settings, asked)
    if not show.is_for_people:
        return show(rows)
    # A table would round fractions, and put commas in years and ids.
    shown = table([{name: "" if value is None else str(value) for name, value in row.items()} for row in rows])
    for column, name in zip(shown.columns, rows[0] if rows else (), strict=True):
        column.header = Text(printable(name))
    console.print(shown if rows else "No rows.")


@command(app, query="export")
def export(settings: Settings, show: Show, **asked: Any) -> None:
    """Write the archive's events to a Parquet, CSV or JSON Lines file, which `import` reads back."""
    from ...analytics import export

    with progress_bar() as progress:
        report = export(settings, progress=progress, **asked)
    show(report, f"Wrote {report['events']:,} event(s) to {asked['file']}.", *"\n".join(report["notes"]).splitlines())


def _run(query: Callable[..., T], settings: Settings, asked: Mapping[str, Any]) -> T:
    with progress_bar(after=_QUIET_SECONDS, as_percent=True) as progress:
        return query(settings, progress=progress, **asked)


def _show(show: Show, report: Mapping[str, Any], *parts: RenderableType | Any) -> None:
    notes = [Text(printable(line), "dim") for note in report["notes"] for line in note.splitlines()]
    show(report, heading(report, *filter(None, [report.get("currency")])), *parts, *notes)


def _percent(rate: float | None) -> str:
    if rate is None:
        return ""
    shown = f"{rate:.1%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(shown, shown) if 0 < round(rate, 12) < 1 else shown


def _length(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}h {minutes % 60:02}m" if minutes >= 60 else f"{minutes}m {rest:02}s"
