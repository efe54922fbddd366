"""The tracking plan's commands."""

import logging
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from ...common.settings import Settings
from . import sheets
from .commands import command
from .events import Files, import_options, pop_import_options
from .numbers import heading
from .options import Time
from .output import Show, progress_bar, table

log = logging.getLogger(__name__)
app = typer.Typer(help="The tracking plan: which events there are, and with what properties.", no_args_is_help=True)

_OF_VIOLATION = "event_type problem source version events"


@command(app, import_options, csv=sheets.listed("violations", _OF_VIOLATION))
def check(
    settings: Settings,
    show: Show,
    files: Files,
    plan: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="The plan.", show_default="tracking_plan.path")
    ] = None,
    **asked: Any,
) -> None:
    """Check files of events against the plan, with no Kafka. Exit 1 if any event is wrong."""
    from ..plan.check import check_files

    options, settings = pop_import_options(asked), settings.replace(tracking_plan={"path": plan} if plan else {})
    logging.getLogger("clickstream.producers.importer").setLevel(logging.ERROR)  # It speaks of an import.
    with progress_bar() as progress:
        report = check_files(settings, files, options, progress)
    examples = [f"{row['file']}, line {row['line']}: {row['reason']}" for row in report["examples"]]
    outcome = f"{report['wrong']:,} of {report['events']:,} event(s) are wrong."
    outcome = f"All {report['events']:,} event(s) fit the plan." if report["ok"] else outcome
    show(report, report["violations"] and table(report["violations"]), *examples, outcome)
    raise typer.Exit(not report["ok"])


@command(app, csv=sheets.listed("types"))
def draft(
    settings: Settings,
    show: Show,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where the files go. None is overwritten.")],
    site: Annotated[str | None, typer.Option(help="One site.", show_default="all")] = None,
    start: Annotated[datetime | None, Time("--from", help="Inclusive: ISO 8601, or 7d for 7 days ago.")] = None,
    end: Annotated[datetime | None, Time("--to", help="Exclusive.")] = None,
) -> None:
    """Write a first plan, from the events in the archive."""
    from ..plan.draft import draft_plan

    report = draft_plan(settings, folder, site=site, start=start, end=end)
    written = sum(row["written"] for row in report["types"])
    advice = " They allow the archive's mistakes too: look for mistyped and mixed types, then set tracking_plan.path."
    show(report, table(report["types"]), *report["notes"], f"Wrote {written:,} file(s).{advice * bool(written)}")


@command(app, query="violations", csv=sheets.listed(columns=f"{_OF_VIOLATION} blocked first_hour last_hour"))
def report(settings: Settings, show: Show, **asked: Any) -> None:
    """Show violations of the plan, by event type, problem, source and version."""
    from ...analytics import violations

    found = violations(settings, **asked)
    hours = ("first_hour", "last_hour")
    rows = [row | {name: row[name][:16].replace("T", " ") for name in hours} for row in found["violations"]]
    show(found["violations"], heading(found), table(rows) if rows else "No violation is recorded.")
    for note in found["notes"]:
        log.info("%s", note)
