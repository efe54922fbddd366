"""`clickstream topics`"""

import logging
import sys
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import typer

from ...common.settings import Settings
from ..topics.changes import apply_topics, delete_topic
from ..topics.plan import Change, format_retention, plan_topics
from ..topics.report import describe_topic, list_topics
from . import sheets
from .commands import command
from .options import Yes
from .output import Show, table, without

log = logging.getLogger(__name__)
app = typer.Typer(help="Manage the topics.", no_args_is_help=True)


@command(app)
def plan(settings: Settings, show: Show) -> None:
    """Show how the cluster differs from the settings. The exit status is 1 if it does."""
    changes = plan_topics(settings)
    lines = []
    for change in changes:
        lines += (
            _line(change),
            f"  Cannot: {change.refused}"
            if change.refused
            else change.breaks and f"  Needs confirming: {change.breaks}",
        )
    verdict = f"{len(changes)} difference(s)." if changes else "The topics match the settings."
    show({"changes": [change._asdict() for change in changes]}, *lines, verdict)
    raise typer.Exit(1 if changes else 0)


@command(app)
def apply(settings: Settings, show: Show, yes: Yes = False) -> None:
    """Make the topics match the settings, and wait until they take writes."""
    changes = apply_topics(settings, partial(_confirm, yes))
    created = [change.topic for change in changes if change.action == "create"]
    document = {"created": created, "changes": [change._asdict() for change in changes]}
    show(document, *map(_line, changes), "The topics match the settings.")


@command(app, csv=sheets.listed(columns="name"))
def list_(settings: Settings, show: Show) -> None:
    """Show every topic. Skew is the largest partition over the mean."""
    topics = list_topics(settings)
    show(topics, table([_summary(topic) for topic in topics]) if topics else "Kafka has no topics.")


@command(app, csv=sheets.listed("partitions"))
def describe(
    settings: Settings,
    show: Show,
    name: Annotated[str | None, typer.Argument(metavar="[TOPIC]", show_default="the events' topic")] = None,
) -> None:
    """Show a topic's partitions, with their leaders, replicas and records."""
    topic = describe_topic(settings, name)
    show(topic, table([_summary(topic | {"partitions": len(topic["partitions"])})]), table(topic["partitions"]))


@command(app)
def delete(
    settings: Settings,
    show: Show,
    name: Annotated[str, typer.Argument(metavar="TOPIC")],
    yes: Yes = False,
) -> None:
    """Delete a topic and all its records."""
    delete_topic(settings, name, partial(_confirm, yes))
    show({"deleted": name}, f"Deleted {name}.")


def _confirm(yes: bool, changes: Sequence[Change]) -> bool:
    for change in changes:
        log.warning("%s\n  %s", _line(change), change.breaks)
    return yes or (sys.stdin.isatty() and typer.confirm("Go on?", err=True))


def _line(change: Change) -> str:
    if change.action != "change":
        return f"{change.action.capitalize()} {change.topic}: {change.wanted or change.current}"
    shown = format_retention if change.setting == "retention.ms" else str
    current = shown(change.current) if change.current else "nothing"
    return f"Change {change.topic}: {change.setting} from {current} to {shown(change.wanted or '')}"


def _summary(topic: dict) -> dict:
    shown = without(topic, "id", "retention_ms", "under_replicated", "leaderless", "replication_factor")
    least = shown.pop("min_insync_replicas")
    copies = f"{topic['replication_factor']}{f' (min {least})' if least else ''}"
    return shown | {"replicas": copies, "degraded": max(topic["under_replicated"], topic["leaderless"])}
