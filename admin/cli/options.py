"""Options that several commands share."""

from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from pydantic import TypeAdapter, ValidationError

from ...common.process import log_to_stderr
from ...common.salt_files import keep_destroying_salts
from ...common.settings import Settings, load_settings
from ...common.times import parse_duration, parse_time

DEMO_DATA = Path(".clickstream", "demo")
# So that a click in the demo's shop shows at once.
_EAGER = {
    "worker": {"commit_every": "200ms"},
    "archive": {"commit_every": "3s", "upkeep_every": "5m", "tables_every": "1m"},
}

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

    def settings(self) -> Settings:
        settings = Settings(data_dir=DEMO_DATA).replace(**_EAGER) if self.demo else load_settings(self.config)
        log_to_stderr(log_format=settings.log_format)
        keep_destroying_salts(settings.data_dir)
        return settings


def given(**options: object) -> dict[str, object]:
    """Those that are to override a setting."""
    return {name: value for name, value in options.items() if value is not None}


def time_option(text: str) -> datetime:
    try:
        return parse_time(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def duration_option(text: str) -> timedelta:
    try:
        # ISO 8601, as in PT2H, is what Kafka's own tools take.
        duration = TypeAdapter(timedelta).validate_python(text) if text.startswith("P") else parse_duration(text)
        if duration:
            return duration
        raise ValueError("it must be longer than zero")
    except ValidationError:
        raise typer.BadParameter(f"{text!r} is not a duration such as 2h or PT2H") from None
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


Time = partial(typer.Option, metavar="TIME", parser=time_option)
Duration = partial(typer.Option, metavar="DURATION", parser=duration_option)
