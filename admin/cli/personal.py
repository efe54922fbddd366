"""Commands for a person's data."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from threading import Event
from typing import Annotated, Any

import typer

from ...common.settings import Settings
from . import sheets
from .commands import command
from .options import AppName
from .output import Show, progress_bar, table

app = typer.Typer()

_SHOWN = 20
_HELD = {
    "handler_state": "state(s) of handlers",
    "timers": "timer(s)",
    "handler_events": "waiting or failed event(s) of handlers",
    "outbox": "record(s) in the outbox",
    "spool": "record(s) in the spool",
    "dead_letters": "dead letter(s)",
}


@command(app, csv=sheets.listed("found"))
def erase(
    settings: Settings,
    stop: Event,
    show: Show,
    users: Annotated[list[str] | None, typer.Argument(metavar="USER...", help="User ids or anonymous ids.")] = None,
    file: Annotated[
        Path | None, typer.Option("--from-file", metavar="FILE", help="More ids, one on each line.")
    ] = None,
    site: Annotated[str | None, typer.Option(help="Needed for an id that is on several sites.")] = None,
    suppress: Annotated[bool, typer.Option("--suppress", help="Keep their later events out too.")] = False,
    execute: Annotated[bool, typer.Option("--execute", help="Do it. With no ids, finish earlier erasures.")] = False,
    code: AppName = None,
    record: Annotated[bool, typer.Option("--list", help="Show the record of earlier erasures.")] = False,
) -> None:
    """Show what is held of these people and, with --execute, remove it for good."""
    given = bool(users or file)
    if record and (given or execute):
        raise typer.BadParameter("it cannot be combined with ids or --execute", param_hint="--list")
    if not (given or execute or record):
        raise typer.BadParameter("give at least one id, or --from-file", param_hint="USER")
    from ..erase.run import erase_users, list_erasures, read_ids

    if record:
        rows = (
            [each | {"days": len(each["days"])} for each in erasures] if (erasures := list_erasures(settings)) else []
        )
        return show(erasures, table(rows) if rows else "Nobody has been erased.")
    ids = [*(users or ()), *(read_ids(file) if file else ())]
    with progress_bar() as progress:
        options = {"site": site, "suppress": suppress, "execute": execute, "app": code}
        report = erase_users(settings, ids, stop=stop, progress=progress, **options)
    if given:
        return show(report, *_account(report), *_remains(report))
    count = report["finished"]
    show(report, *([f"Finished {count:,} erasure(s).", *_remains(report)] if count else ["No erasure is unfinished."]))


def _account(report: Mapping[str, Any]) -> Iterator[Any]:
    days, is_done = report["days"], report["executed"]
    span = f" on {len(days):,} day(s), from {days[0]} to {days[-1]}" if days else ""
    held = "".join(f", {count:,} {_HELD[kind]}" for kind, count in report["held"].items() if count)
    what = f"{report['people']:,} person(s): {report['events']:,} event(s){span}{held}."
    if is_done and not report["at"]:
        yield "Nobody was erased."
    else:
        yield f"Erased {what}" if is_done else f"It would erase {what}"
        yield f"Their later events {'are kept out too' if report['suppress'] else 'count again'}."
    if found := report["found"]:
        yield table(found[:_SHOWN])
        yield found[_SHOWN:] and f"And {len(found) - _SHOWN:,} more, which --json lists."
    if left := report["left"]:
        yield (
            f"{len(left):,} id(s) were left, as others have them too." if is_done else table(left, "Ids that it leaves")
        )
    yield from recounts(report)
    yield from report["notes"]
    yield report["unfinished"] and f"{report['unfinished']:,} earlier erasure(s) would be finished too."


def _remains(report: Mapping[str, Any]) -> Iterator[Any]:
    yield "Kafka keeps its copy until retention ends. Until then and afterwards, the list keeps these events out."
    yield from copies_left(report)


def recounts(report: Mapping[str, Any]) -> Iterator[Any]:
    for name, each in report.get("recounted", {}).items():
        yield each["days"] and f"Counted {len(each['days']):,} day(s) of {name} again."
        yield each["dropped_replay"] and f"An unfinished replay of {name} was dropped."


def copies_left(report: Mapping[str, Any]) -> Iterator[Any]:
    """How the output of `erase` and of `redact` ends."""
    yield table([{name: value or "never" for name, value in each.items()} for each in report["kafka"]])
    yield "Out of its reach:"
    yield from (f"  {each['what'][0].upper()}{each['what'][1:]}: {each['detail']}" for each in report["unreachable"])
    if not report["executed"]:
        yield "Nothing was changed. --execute does it, and drops the numbers kept for `replay --revert`."
