"""The command that applies `redact` to history."""

from collections.abc import Iterator, Mapping
from threading import Event
from typing import Annotated, Any

import typer

from ...common.settings import Settings
from .commands import command
from .options import AppName
from .output import Show, progress_bar, table
from .personal import copies_left, recounts

app = typer.Typer()


@command(app)
def redact(
    settings: Settings,
    stop: Event,
    show: Show,
    execute: Annotated[bool, typer.Option("--execute", help="Do it. It cannot be undone.")] = False,
    code: AppName = None,
) -> None:
    """Show what the setting redact matches in stored events and, with --execute, replace it there for good."""
    from ..redact import redact

    with progress_bar() as progress:
        report = redact(settings, execute=execute, app=code, stop=stop, progress=progress)
    show(
        report,
        *(_done(report) if execute else _plan(report)),
        "Kafka keeps its copy until retention ends. Whatever has the setting redacts that as it reads.",
        *copies_left(report),
    )


def _plan(report: Mapping[str, Any]) -> Iterator[Any]:
    yield (
        f"It would redact {report['events']:,} event(s) in the archive. {report['in_kafka']:,} event(s) in Kafka "
        f"and {report['counter_values']:,} value(s) in the counters match too."
    )
    rows = [
        {"field": "" if index else each["field"], "events": None if index else each["events"], "such as": example}
        for each in report["fields"]
        for index, example in enumerate(each["examples"])
    ]
    yield rows and table(rows)
    if days := report["days"]:
        yield f"It would count {len(days):,} day(s) again, from {days[0]} to {days[-1]}."
    yield report["unfinished"] and "That includes what an earlier run has left undone."


def _done(report: Mapping[str, Any]) -> Iterator[Any]:
    yield f"Redacted {report['events']:,} event(s) in the archive."
    yield from recounts(report)
