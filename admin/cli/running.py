"""Commands that run until they are stopped."""

import gc
import shlex
import shutil
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event
from typing import Annotated

import typer
from rich.console import Group
from rich.live import Live
from rich.text import Text

from ...common.kafka.cluster import Cluster
from ...common.process import log_to_stderr
from ...common.settings import Settings
from ...common.text import printable
from ..local.supervisor import Supervisor
from .commands import command
from .numbers import render_stats
from .options import AllowDeadLetters, Brokers, Globals, SkipLost
from .output import Show, console, say

app = typer.Typer()

_TO_PASTE = ("stats --by channel", "tail --count 10", "verify")
_IN_THE_DEMO = ("funnel page_view cart.add purchase", "simulate --count 100000")


@command(app)
def up(
    chosen: Globals,
    stop: Event,
    demo: Annotated[bool, typer.Option("--demo", help="Add simulated traffic, in a data folder of its own.")] = False,
    brokers: Brokers = None,
    apps: Annotated[
        list[str] | None, typer.Option("--app", metavar="MODULE:APP", help="Run your consumers too.")
    ] = None,
) -> None:
    """Run Kafka, the topics, the collector, the workers and the dashboard, and restart whatever dies."""
    from ..local.up import up

    settings = chosen._replace(demo=(demo := demo or chosen.demo)).settings()
    with Live(console=console, auto_refresh=False) as live:
        up(settings, stop, brokers=brokers, apps=apps or (), demo=demo, tick=_Screen(settings, demo, live))


class _Screen:
    def __init__(self, settings: Settings, demo: bool, live: Live) -> None:
        self._settings, self._demo, self._live = settings, demo, live
        self._ticks = 0

    def __call__(self, dashboard: str, collector: str, stopped: dict[str, str]) -> None:
        from ...analytics import stats

        self._ticks += 1
        if self._ticks == 1:
            self._greet(dashboard, collector)
        if console.is_terminal:
            self._live.update(self._render(stopped), refresh=True)
        elif self._ticks % 5 == 0:
            totals = stats(self._settings, check_lag=False)["totals"]
            line = ", ".join(f"{totals[name]:,} {name}" for name in ("events", "visitors", "sessions"))
            say(f"{line}. Stopped: {', '.join(stopped)}" if stopped else line)

    def _render(self, stopped: dict[str, str]) -> Group:
        from ...analytics import stats
        from ..groups import troubles

        numbers, faults = [], [f"{name} has stopped. {why}" for name, why in stopped.items()]
        with suppress(Exception):  # What has stopped is shown even so.
            report = stats(self._settings, by="page", limit=5, check_lag=False)
            numbers = [render_stats(report | {"notes": []}, "page")]
            faults += [said for said in troubles(self._settings) if said.partition(". ")[2] not in "".join(faults)]
        return Group(*(Text(printable(" ".join(fault.split())), "red") for fault in faults), *numbers)

    def _greet(self, dashboard: str, collector: str) -> None:
        program = Path(sys.argv[0])
        command = "clickstream" if shutil.which("clickstream") == str(program) else shlex.quote(str(program))
        lines = ["", f"The dashboard is at {dashboard}"]
        lines += [f"Your own clicks on {dashboard}/shop show up in it."] if self._demo else []
        lines += ["", f"clickstream is up. Ctrl-C stops it. In a second terminal, in {Path.cwd()}, try:", ""]
        lines += [f"  {command}{' --demo' * self._demo} {rest}" for rest in _TO_PASTE + _IN_THE_DEMO * self._demo]
        key = " -u YOUR_KEY:" if self._settings.collector.sources else ""
        lines += [f"""  curl {collector}/v1/events{key} -d '{{"userId": "me", "url": "/hello"}}'"""]
        console.print("\n".join([*lines, ""]), soft_wrap=True)


@command(app)
def work(
    settings: Settings,
    stop: Event,
    show: Show,
    group: Annotated[
        str, typer.Argument(metavar="WHAT", help="metrics, archive, or your own consumers as MODULE:APP.")
    ],
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Run only these of the app's consumers.")
    ] = None,
    drain: Annotated[
        bool, typer.Option("--drain", help="Exit once the group has reached what is now the end.")
    ] = False,
    processes: Annotated[int, typer.Option(min=1, max=256, help="Run this many members.")] = 1,
    allow_dead_letters: AllowDeadLetters = False,
    skip_lost: SkipLost = False,
) -> None:
    """Be a member of a consumer group. SIGTERM commits and leaves."""
    if ":" not in group and (group not in ("metrics", "archive") or only):
        raise typer.BadParameter(
            f"{group!r} is not 'metrics', 'archive' or MODULE:APP, as in shop:app", param_hint="WHAT"
        )
    log_to_stderr(group, settings.log_format)
    from ..workers import work_app, work_archive, work_metrics

    gc.freeze()  # Spares the exit a walk over all that is imported.
    function = work_archive if group == "archive" else work_metrics
    if ":" in group:
        from ...consumers.app.app import consumers_of
        from ...consumers.app.loading import load_app

        consumers_of(load_app(group), only or ())  # A fault is then named once, not by each process.
        function = partial(work_app, group, only=only or ())
    job = partial(function, drain=drain, allow_dead_letters=allow_dead_letters, skip_lost=skip_lost)
    if processes == 1:
        job(settings, stop)
    else:
        Cluster(settings).topic(settings.topic.name)
        with Supervisor(settings) as supervisor:
            for index in range(processes):
                supervisor.add_worker(f"{group}-{index + 1}", job)
            supervisor.run(stop, may_finish=drain)
    show({"group": group if ":" in group else settings.group(group), "drained": drain and not stop.is_set()})
