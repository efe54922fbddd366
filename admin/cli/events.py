"""Commands that send or show events."""

import inspect
import logging
from itertools import islice
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ...common.errors import ClickstreamError
from ...common.settings import Settings
from .commands import command
from .options import Duration
from .output import Show, print_json, progress_bar, say

if TYPE_CHECKING:
    from ...producers.importer import ImportOptions

app = typer.Typer()

Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="CSV, TSV, JSON, JSON Lines, Parquet or server logs, gzipped or not. - is standard input.",
    ),
]


def import_options(
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--map", metavar="FIELD=COLUMN", help="The column for an event field. timestamp=date+time joins two."
        ),
    ] = None,
    layout: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The program that wrote the files, such as ga4 or caddy, or none.",
            show_default="told from the columns",
        ),
    ] = None,
    log_format: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="The server's own log_format or LogFormat text.")
    ] = None,
    site: Annotated[str | None, typer.Option(help="The site to count the events under.")] = None,
    host: Annotated[str | None, typer.Option(help="The website's host, for URLs that have none.")] = None,
    all_requests: Annotated[
        bool, typer.Option("--all-requests", help="Make every line of a server log a page view.")
    ] = False,
    dates: Annotated[Literal["day-first", "month-first"] | None, typer.Option(help="How to read 01/02/2026.")] = None,
    decimal: Annotated[Literal["point", "comma"] | None, typer.Option(help="The decimal mark in revenue.")] = None,
    encoding: Annotated[
        str | None, typer.Option(help="For text that is not UTF-8, Latin-1 or UTF-16 with a BOM.")
    ] = None,
    rejects: Annotated[
        Path | None, typer.Option(help="Where bad rows go.", show_default="under data_dir/rejects")
    ] = None,
) -> None:
    """The options that make `ImportOptions`."""


def pop_import_options(given: dict[str, Any], dry_run: bool = False) -> "ImportOptions":
    from ...producers.importer import ImportOptions
    from ...producers.importer.layouts import layout_named
    from ...producers.importer.mapping import field_names

    pairs = given.pop("columns", None) or ()
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise typer.BadParameter(f"{wrong[0]!r} is not FIELD=COLUMN, as in userId=visitor", param_hint="--map")
    try:
        columns = field_names(dict(pair.split("=", 1) for pair in pairs))
    except ClickstreamError as error:
        raise typer.BadParameter(str(error).removeprefix("--map: "), param_hint="--map") from None
    try:
        if given.get("layout"):
            layout_named(given["layout"])
    except ClickstreamError as error:
        raise typer.BadParameter(str(error).removeprefix("--layout: "), param_hint="--layout") from None
    return ImportOptions(
        columns=columns,
        dry_run=dry_run,
        **{name: given.pop(name) for name in inspect.signature(import_options).parameters if name in given},
    )


@command(app, import_options)
def import_(
    settings: Settings,
    show: Show,
    files: Files,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the files, and send nothing.")] = False,
    **asked: Any,
) -> None:
    """Send click files to Kafka. Importing a file again adds only duplicates."""
    from ...producers.importer import import_files

    options = pop_import_options(asked, dry_run)
    with progress_bar() as progress:
        report = import_files(settings, files, options, progress=progress)
    show(vars(report), str(report))
    if not report.sent:
        raise ClickstreamError(f"No row could be imported, of {report.read:,} read.")


@command(app)
def simulate(
    settings: Settings,
    stop: Event,
    show: Show,
    count: Annotated[int | None, typer.Option(min=0, help="Stop after this many events.")] = None,
    rate: Annotated[
        float | None,
        typer.Option(min=0.001, max=1e6, help="Events a second. With only --count, all go at once."),
    ] = None,
    users: Annotated[int, typer.Option(min=1, help="How many people there are.")] = 10_000,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same events and ids.")] = None,
    span: Annotated[Any, Duration(help="The time up to now that events sent at once are spread over.")] = "1h",
    port: Annotated[int, typer.Option(min=0, max=65535, help="For health and metrics. 0 takes a free one.")] = 0,
) -> None:
    """Send the traffic of an imaginary shop."""
    from ...producers.simulator.traffic import work_simulator

    if count is not None and rate is None:
        logging.getLogger("clickstream.common.web").setLevel(logging.WARNING)
    with progress_bar() as progress:
        traffic = {"count": count, "rate": rate, "users": users, "seed": seed, "span": span}
        sent = work_simulator(settings, stop, port, lambda done: progress("Sending", done, count), **traffic)
    show({"sent": sent}, f"Sent {sent:,} events.")


@command(app)
def tail(
    settings: Settings,
    stop: Event,
    show: Show,
    from_beginning: Annotated[bool, typer.Option("--from-beginning", help="Start at the oldest event.")] = False,
    user: Annotated[str | None, typer.Option(help="Only events with this userId or anonymousId.")] = None,
    correlation_id: Annotated[str | None, typer.Option(help="Only events with this correlation id.")] = None,
    count: Annotated[int | None, typer.Option(min=0, help="Stop after this many events.")] = None,
    drain: Annotated[bool, typer.Option("--drain", help="Start at the oldest event, and stop at the end.")] = False,
) -> None:
    """Show events as they arrive. With --json, each is one line."""
    from ..tail import tail

    found = tail(settings, stop, from_beginning=from_beginning, user=user, correlation_id=correlation_id, drain=drain)
    for message, event in islice(found, count):
        if show.as_json:
            fields = event.model_dump(mode="json", by_alias=True)
            fields["revenue"] = None if event.revenue is None else float(event.revenue)
            print_json(fields | {"partition": message.partition(), "offset": message.offset()}, indent=None)
        else:
            when = event.timestamp.astimezone(settings.zone).isoformat(timespec="seconds")
            say(f"{when}  {event.user_id:21}  {event.event_type:10}  {event.url or ''}")
