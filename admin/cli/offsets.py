"""`clickstream offsets`"""

import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...common.process import stop_on_signals
from ...common.settings import Settings
from . import sheets
from .commands import command
from .options import AppName, Duration, GroupName, Time
from .output import Show, console, progress_bar, say, table

if TYPE_CHECKING:
    from ..offsets import Plan

app = typer.Typer(help="Move a group's offsets.", no_args_is_help=True)


def _target(
    to_earliest: Annotated[bool, typer.Option("--to-earliest", help="The oldest record that Kafka holds.")] = False,
    to_latest: Annotated[bool, typer.Option("--to-latest", help="The end.")] = False,
    to_offset: Annotated[int | None, typer.Option(help="This offset.")] = None,
    shift_by: Annotated[int | None, typer.Option(help="Forward by this many, or back if negative.")] = None,
    to_datetime: Annotated[datetime | None, Time(help="The first record sent from then.")] = None,
    by_duration: Annotated[timedelta | None, Duration(help="Likewise, so long ago: 2h.")] = None,
    to_group: Annotated[str | None, typer.Option(metavar="GROUP", help="Where another group is.")] = None,
    from_file: Annotated[Path | None, typer.Option(help="Lines of TOPIC,PARTITION,OFFSET.")] = None,
) -> None:
    """The options that make a `Target`."""


@command(app, options_of=_target, csv=sheets.listed("partitions"))
def reset(
    settings: Settings,
    show: Show,
    group: GroupName,
    topic: Annotated[str | None, typer.Option(help="One topic.", show_default="all that it reads")] = None,
    partitions: Annotated[str | None, typer.Option(help="Some partitions: 0,3,8-11.", show_default="all")] = None,
    export: Annotated[Path | None, typer.Option(help="Write the plan here, for --from-file.")] = None,
    clear_state: Annotated[bool, typer.Option("--clear-state", help="Empty a handler's state and timers.")] = False,
    code: AppName = None,
    execute: Annotated[bool, typer.Option("--execute", help="Carry out the plan.")] = False,
    **where: Any,
) -> None:
    """Show a plan to move a group's offsets, and with --execute carry it out. Rewinding the metrics replays them."""
    from ..offsets import Target, execute_reset, plan_reset
    from ..offsets.plan_file import plan_text

    plan = plan_reset(settings, group, Target(**where), topic, None if partitions is None else _numbers(partitions))
    steps = [step._asdict() for step in plan.steps]
    totals = {name: sum(step[name] for step in steps) for name in ("reread", "skipped")}
    if export:
        export.write_text(plan_text(plan.offsets))
    if show.is_for_people:
        console.print(table(steps))
        say(f"{totals['reread']:,} record(s) are read again, and {totals['skipped']:,} skipped.{_consequence(plan)}")
    if execute:
        with stop_on_signals() as stop, progress_bar() as progress:
            execute_reset(settings, plan, stop, progress, app=code, clear_state=clear_state)
    replay = {"replay": plan.replay, "replay_from": plan.replay_from and plan.replay_from.isoformat()}
    document = {"group": plan.group, "executed": execute, **totals, **replay, "partitions": steps}
    show(document, f"{plan.group} is reset." if execute else "Nothing was changed. To do it, add --execute.")


def _consequence(plan: "Plan") -> str:
    if plan.replay_from:
        return f" This is `replay --from {plan.replay_from:%Y-%m-%d}`, which freezes the days before."
    return " This is a full `replay`, so nothing counts twice." if plan.replay else ""


def _numbers(text: str) -> set[int]:
    spans = [re.fullmatch(r" *([0-9]{1,5})(?:-([0-9]{1,5}))? *", part) for part in text.split(",")]
    ranges = [span and range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans]
    if not all(ranges):
        raise typer.BadParameter(f"{text!r} is not a list such as 0,3,8-11", param_hint="--partitions")
    return {number for numbers in ranges for number in numbers or ()}
