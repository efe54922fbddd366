"""`clickstream dlq`"""

import sys
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from ...common.errors import ClickstreamError
from ...common.files import replacing
from ...common.settings import Settings
from . import sheets
from .commands import command
from .options import Time
from .output import Show, print_json, say, table

app = typer.Typer(help="Look at records that a group failed on, and send them again.", no_args_is_help=True)

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="As `dlq list` gives.", show_default="all")]


def _filter(
    group: Annotated[str | None, typer.Option(help="Only those that this group failed on.")] = None,
    reason: Annotated[str | None, typer.Option(help="Only those with this reason.")] = None,
    since: Annotated[datetime | None, Time(help="Only those that failed from then on.")] = None,
) -> None:
    """The options that make a `LetterFilter`."""


@command(app, _filter, csv=sheets.listed(columns="id failed_at reason attempts resolved error"))
def list_(
    settings: Settings,
    show: Show,
    limit: Annotated[int, typer.Option(min=1, help="How many of the newest to show. JSON and CSV have all.")] = 20,
    **only: Any,
) -> None:
    """Count the dead letters, and show the newest, open ones before all. One that has been sent back is resolved."""
    from ..dead_letters import LetterFilter, list_letters

    letters = list_letters(settings, LetterFilter(**only))
    counts = Counter((", ".join(each["groups"]), ", ".join(each["reasons"]), each["resolved"]) for each in letters)
    totals = [
        {"groups": groups, "reasons": why, "open": counts[groups, why, False], "resolved": counts[groups, why, True]}
        for groups, why in dict.fromkeys(key[:2] for key, _ in counts.most_common())
    ]
    shown = sorted(letters, key=lambda letter: not letter["resolved"])[-limit:]
    newest = [
        {name: each[name] for name in ("id", "failed_at", "reason", "attempts", "resolved", "error")} for each in shown
    ]
    show(letters, *(map(table, (totals, newest)) if letters else ["There are no dead letters."]))


@command(app)
def show_(
    settings: Settings,
    show: Show,
    letter: Annotated[str, typer.Argument(metavar="ID", help="EPOCH-PARTITION-OFFSET, as `dlq list` gives.")],
) -> None:
    """Show one dead letter whole. Bytes that are not text are in base64."""
    from ..dead_letters import show_letter

    found = show_letter(settings, letter)
    if show.as_json:
        return print_json(found)
    for header in found.pop("headers"):
        found[f"header {header.pop('name')}"] = next(iter(header.values()))
    for name, value in found.items():
        say(f"{name + ':':14} {value}")


@command(app, _filter)
def redrive(
    settings: Settings,
    show: Show,
    ids: Ids = None,
    file: Annotated[
        Path | None, typer.Option("--from-file", metavar="FILE", help="Send the mended lines of a `dlq export`.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count them, and send nothing.")] = False,
    **only: Any,
) -> None:
    """Send open dead letters back to whoever failed on them. One that is sent twice counts once."""
    from ..dead_letters import LetterFilter, redrive, redrive_file

    chosen = LetterFilter(ids=set(ids or ()), **only)
    sent = redrive_file(settings, file, chosen, dry_run=dry_run) if file else redrive(settings, chosen, dry_run=dry_run)
    show(
        {"redriven": len(sent), "dry_run": dry_run, "ids": sent},
        f"{len(sent):,} record(s) {'would be' if dry_run else 'were'} sent again.",
    )


@command(app, _filter)
def export(
    settings: Settings,
    show: Show,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file, or - for standard output.")],
    ids: Ids = None,
    **only: Any,
) -> None:
    """Write open dead letters as JSON Lines, to mend and then `redrive --from-file`."""
    from ..dead_letters import LetterFilter, export_letters

    lines = export_letters(settings, LetterFilter(ids=set(ids or ()), **only))
    if file == Path("-"):
        return sys.stdout.writelines(lines)
    if file.exists():
        raise ClickstreamError(f"{file} exists already, and may hold your corrections. Name another file.")
    with replacing(file) as output:
        count = sum(bool(output.write(line.encode())) for line in lines)
    show(
        {"exported": count, "file": file},
        f"Wrote {count:,} record(s). Mend them, then run: clickstream dlq redrive --from-file {file}",
    )
