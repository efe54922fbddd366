"""`clickstream bridge`"""

import gc
from collections.abc import Iterator
from functools import partial
from threading import Event
from typing import Annotated, Any, Literal

import typer

from ...common.errors import ClickstreamError
from ...common.process import log_to_stderr
from ...common.settings import Settings
from ...common.settings.bridges import bridge_name
from ..local.supervisor import Supervisor
from .commands import command
from .events import pop_import_options
from .options import AllowDeadLetters, SkipLost
from .output import Show, table

app = typer.Typer()

_MAPPINGS_SHOWN = 3
_OF_EVENTS = ("timestamp", "userId", "eventType", "url", "revenue")


def _entry(
    columns: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="FIELD=PATH", help="The path to an event field, as in url=ctx.page."),
    ] = None,
    layout: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The program that writes the records, such as segment or snowplow, or none.",
            show_default="told from each record",
        ),
    ] = None,
    event_type: Annotated[
        str | None, typer.Option(help="The type of records that name none.", show_default="page_view")
    ] = None,
    site: Annotated[str | None, typer.Option(help="The site to count the events under.")] = None,
    host: Annotated[str | None, typer.Option(help="The website's host, for URLs that have none.")] = None,
    dates: Annotated[Literal["day-first", "month-first"] | None, typer.Option(help="How to read 01/02/2026.")] = None,
    decimal: Annotated[Literal["point", "comma"] | None, typer.Option(help="The decimal mark in revenue.")] = None,
    start: Annotated[
        Literal["beginning", "end"] | None, typer.Option(help="Where a new group starts.", show_default="beginning")
    ] = None,
    check: Annotated[
        bool | None,
        typer.Option(help="Refuse to start unless the mapping fits the newest records.", show_default="check"),
    ] = None,
) -> None:
    """The options that go before the topic's entry in `bridges`."""


@command(app, _entry)
def bridge(
    settings: Settings,
    stop: Event,
    show: Show,
    topic: Annotated[
        str | None,
        typer.Argument(metavar="[TOPIC]", help="JSON, or Avro under a registry.", show_default="all in the settings"),
    ] = None,
    drain: Annotated[
        bool, typer.Option("--drain", help="Exit once the group has reached what is now the end.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the mapping on the newest records. Send and store nothing.")
    ] = False,
    processes: Annotated[int, typer.Option(min=1, max=256, help="Run this many members.")] = 1,
    allow_dead_letters: AllowDeadLetters = False,
    skip_lost: SkipLost = False,
    **options: Any,
) -> None:
    """Feed the pipeline from another topic, as a consumer group. SIGTERM commits and leaves."""
    if not topic and (dry_run or options or not settings.bridges):
        raise typer.BadParameter("name a topic. Only the bridges in the settings run without one", param_hint="TOPIC")
    if columns := pop_import_options(
        {"columns": options.pop("columns", None), "layout": options.get("layout")}
    ).columns:
        options["map"] = columns
    if topic and dry_run:
        from ...consumers.bridge.preview import preview_bridge

        report = preview_bridge(settings, topic, **options)
        show(report, *_described(report))
        if report["problem"]:
            raise ClickstreamError(report["problem"])
        return
    log_to_stderr(name := bridge_name(topic) if topic else "bridge", settings.log_format)
    from ...consumers.bridge.members import topics_of, work_bridge

    gc.freeze()  # Spares the exit a walk over all that is imported.
    flags = {"drain": drain, "allow_dead_letters": allow_dead_letters, "skip_lost": skip_lost}
    job = partial(work_bridge, topic=topic, **flags, **options)
    if processes == 1:
        job(settings, stop)
    else:
        with Supervisor(settings) as supervisor:
            for index in range(processes):
                supervisor.add_worker(f"{name}-{index + 1}", job)
            supervisor.run(stop, may_finish=drain)
    groups = [settings.group(bridge_name(each)) for each in topics_of(settings, topic)]
    show({"groups": groups, "drained": drain and not stop.is_set()})


def _described(report: dict[str, Any]) -> Iterator[Any]:
    if not report["read"]:
        yield f"{report['topic']} has no records yet, so there is no mapping to show."
        return
    for found in report["mappings"][:_MAPPINGS_SHOWN]:
        yield f"{found['events']:,} event(s) with " + (
            f"the layout {found['layout']}:" if found["layout"] else "no layout:"
        )
        yield table([{"field": field, "from": path} for field, path in found["fields"].items()])
    if others := report["mappings"][_MAPPINGS_SHOWN:]:
        count = sum(each["events"] for each in others)
        yield f"{count:,} more have {len(others):,} other mapping(s), which --json lists."
    if report["newest"]:
        yield table([{name: each.get(name, "") for name in _OF_EVENTS} for each in report["newest"]], "Newest events")
    if report["revenue"]:
        yield table(report["revenue"], "Revenue, with any copies")
    if report["refusals"]:
        yield table(report["refusals"], "Newest dead letters")
    yield from (f"Skipped {count:,} as {reason}." for reason, count in report["skipped_because"].items())
    yield from report["warnings"]
    yield (
        "The newest {read:,} record(s) give {events:,} event(s) and {refused:,} dead letter(s). Nothing was sent."
    ).format_map(report)
