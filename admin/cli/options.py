"""Options that several commands share."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, NamedTuple, overload

import typer
from pydantic import TypeAdapter, ValidationError

from ...common.logs import log_to_stderr
from ...common.settings import Settings, load_settings
from ...common.times import parse_duration, parse_time

DEMO_DATA = Path(".clickstream", "demo")
# So that a click in the demo's shop shows at once.
_EAGER = {"worker": {"commit_every": "200ms"}, "archive": {"commit_every": "3s", "upkeep_every": "5m"}}

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Confirm what the change would break.")]
GroupName = Annotated[str, typer.Argument(metavar="GROUP", help="A consumer group. Ours can go without the prefix.")]
AppName = Annotated[str | None, typer.Option("--app", metavar="MODULE:APP", help="For an aggregate, its code.")]
AllowDeadLetters = Annotated[
    bool, typer.Option("--allow-dead-letters", help="Go on even if nearly every record is unreadable.")
]
SkipLost = Annotated[bool, typer.Option("--skip-lost", help="Go on without records that Kafka no longer holds.")]
Brokers = Annotated[
    int | None,
    typer.Option(min=1, max=9, help="How many local brokers. Fixed at the first start.", show_default="1"),
]


class Globals(NamedTuple):
    config: Path | None
    demo: bool
    as_json: bool


def settings_of(context: typer.Context, demo: bool = False) -> Settings:
    if demo or context.obj.demo:
        settings = Settings(data_dir=DEMO_DATA).replace(**_EAGER)
    else:
        settings = load_settings(context.obj.config)
    log_to_stderr(log_format=settings.log_format)
    return settings


def given(**options: object) -> dict[str, object]:
    """Those that are to override a setting."""
    return {name: value for name, value in options.items() if value is not None}


def wants_json(context: typer.Context, as_json: bool) -> bool:
    return as_json or context.obj.as_json


@overload
def time_option(text: str, name: str) -> datetime: ...
@overload
def time_option(text: None, name: str) -> None: ...
def time_option(text: str | None, name: str) -> datetime | None:
    try:
        return None if text is None else parse_time(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=name) from None


def duration_option(text: str, name: str) -> timedelta:
    try:
        # ISO 8601, as in PT2H, is what Kafka's own tools take.
        duration = TypeAdapter(timedelta).validate_python(text) if text.startswith("P") else parse_duration(text)
        if duration:
            return duration
        raise ValueError("it must be longer than zero")
    except ValidationError:
        raise typer.BadParameter(f"{text!r} is not a duration such as 2h or PT2H", param_hint=name) from None
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=name) from None
