"""The command line. A command parses, calls one function and prints, and imports only what it needs."""

import logging
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ...common.errors import ClickstreamError
from ...common.process import collect_garbage_seldom, log_to_stderr
from . import (
    bridge,
    dlq,
    events,
    groups,
    kafka,
    numbers,
    offsets,
    personal,
    plan,
    queries,
    redact,
    replay,
    running,
    servers,
    setup,
    tables,
    topics,
)
from .options import Globals

JOBS = {
    "Start here": "up try import stats tail",
    "Ask questions": "dashboard explore funnel paths retention people journey sql export tables",
    "Send events": "collect bridge relay simulate spool plan schemas",
    "Run and watch consumers": "work groups dlq",
    "Go back and count again": "offsets replay verify",
    "Set up": "init config kafka topics migrate",
    "Check and repair": "doctor recover",
    "Remove data": "erase redact prune",
}
"""The headings of `--help`, each with its commands, in the order shown."""


class _ByJob(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        jobs = {name: job for job, names in JOBS.items() for name in names.split() if name in self.commands}
        self.commands = {name: self.commands[name] for name in [*jobs, *self.commands]}
        for name, job in jobs.items():
            vars(self.commands[name])["rich_help_panel"] = job


app = typer.Typer(
    cls=_ByJob,
    help="A clickstream pipeline on Apache Kafka. Begin with `clickstream up --demo` or `clickstream try FILE`.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (running, bridge, servers, events, numbers, queries, replay, personal, redact, setup):
    app.add_typer(commands.app)
for commands in (kafka, topics, groups, offsets, dlq, plan, tables):
    app.add_typer(commands.app, name=commands.__name__.rpartition(".")[2])


@app.callback()
def _globals(
    context: typer.Context,
    config: Annotated[Path | None, typer.Option(help="The settings file.", show_default="clickstream.toml")] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Act on the demo's own cluster and data.")] = False,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    context.obj = Globals(config, demo, as_json)


def main() -> None:
    # Work is shared out among processes. Threads within one cost more than they give.
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Polars gives freed memory back after half a second, just before the next commit asks for it again.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:5000")
    collect_garbage_seldom()
    sys.stdout.reconfigure(errors="backslashreplace")  # pyright: ignore[reportAttributeAccessIssue]
    log_to_stderr()
    try:
        app(prog_name="clickstream")
    except (ClickstreamError, OSError) as error:
        logging.getLogger(__name__).error("%s", error)
        sys.exit(1)
