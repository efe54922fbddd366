"""`clickstream groups`"""

import logging
import sys
from collections.abc import Mapping
from threading import Event
from typing import Annotated, Any

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from ...common.settings import Settings
from ...common.text import printable
from . import sheets
from .commands import command
from .options import GroupName, Yes
from .output import Show, console, print_json, table, without

log = logging.getLogger(__name__)
app = typer.Typer(help="Look at consumer groups, and pause or delete ours.", no_args_is_help=True)


@command(app, csv=sheets.listed(columns="group"))
def list_(settings: Settings, show: Show) -> None:
    """Show every group on the cluster, with its lag."""
    from ..groups import list_groups

    groups = list_groups(settings)
    show(
        groups,
        table([_summary(group) for group in groups]) if groups else "No consumer has run yet.",
        *(group["trouble"] for group in groups),
    )


@command(app, csv=sheets.listed("partitions"))
def describe(
    settings: Settings,
    stop: Event,
    show: Show,
    group: GroupName = "metrics",
    watch: Annotated[bool, typer.Option("--watch", help="Show it afresh every two seconds.")] = False,
) -> None:
    """Show a group's members, and its offset and lag in each partition."""
    from ..groups import describe_group

    if show.as_csv:
        if watch:
            raise typer.BadParameter("it cannot be combined with --watch", param_hint="--csv")
        return show(report := describe_group(settings, group), _render(report))
    with Live(console=console, auto_refresh=False, vertical_overflow="visible") as live:
        while not stop.is_set():
            report = describe_group(settings, group)
            if show.as_json:
                live.stop()
                print_json(report, indent=None if watch else 2)
            elif watch and console.is_terminal:
                live.update(_render(report), refresh=True)
            else:
                console.print(_render(report))
            stop.wait(2) if watch else stop.set()


@command(app)
def pause(settings: Settings, show: Show, group: GroupName = "metrics") -> None:
    """Stop one of our groups at once. Its workers stay up, and Kafka keeps its records until retention."""
    _set_paused(settings, show, group, True)


@command(app)
def resume(settings: Settings, show: Show, group: GroupName = "metrics") -> None:
    """Let a paused group go on from where it stopped."""
    _set_paused(settings, show, group, False)


@command(app)
def delete(settings: Settings, show: Show, group: GroupName, yes: Yes = False) -> None:
    """Retire an aggregate, a handler, a cron job or a bridge, with its numbers, state and timers."""
    from ..groups import delete_group

    def confirm(loss: str) -> bool:
        log.warning("%s", loss)
        return yes or (sys.stdin.isatty() and typer.confirm("Go on?", err=True))

    name = delete_group(settings, group, confirm)
    show({"deleted": name}, f"Deleted {name}.")


def _set_paused(settings: Settings, show: Show, group: str, paused: bool) -> None:
    from ..groups import set_paused

    name = set_paused(settings, group, paused)
    show({"group": name, "paused": paused}, f"{name} is {'paused' if paused else 'resumed'}.")


def _summary(group: Mapping[str, Any]) -> dict[str, Any]:
    state = ", ".join([group["state"], *(flag for flag in ("paused", "replaying") if group[flag])])
    return without(group, "paused", "replaying", "partitions", "work", "trouble") | {"state": state}


def _render(group: Mapping[str, Any]) -> RenderableType:
    numbers = {member["id"]: number for number, member in enumerate(group["members"], 1)}
    members = [
        {"member": numbers[m["id"]], "host": m["host"], "client": m["client"], "partitions": len(m["assignment"])}
        for m in group["members"]
    ]
    hidden = () if any(row["lost"] for row in group["partitions"]) else ("lost",)
    partitions = [without(row, *hidden) | {"member": numbers.get(row["member"])} for row in group["partitions"]]
    summary = [_summary(group) | {"members": len(members)}]
    return Group(
        *(table(rows) for rows in (summary, [group["work"]] if group["work"] else [], members, partitions) if rows),
        *([Text(printable(" ".join(group["trouble"].split())))] if group["trouble"] else []),
    )
