"""The collector with its spool, the dashboard and the relay."""

import logging
from contextlib import closing
from functools import partial
from threading import Event
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from ...common.backoff import when_available
from ...common.errors import RECOVER, ClickstreamError
from ...common.kafka.cluster import Cluster
from ...common.process import log_to_stderr, stop_on_signals
from ...common.settings import Settings
from ..local.supervisor import Supervisor
from .commands import command
from .options import Globals, given
from .output import Show

if TYPE_CHECKING:
    from ...common.database import Database

log = logging.getLogger(__name__)
app = typer.Typer()
spool = typer.Typer(help="Look at or empty the events that wait on this machine for Kafka.", no_args_is_help=True)
app.add_typer(spool, name="spool")


@command(app)
def collect(
    settings: Settings,
    stop: Event,
    host: Annotated[str | None, typer.Option(show_default="collector.host")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, show_default="collector.port")] = None,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Run this many processes.")] = 1,
) -> None:
    """Take events over HTTP, from our tracker and from Segment's, RudderStack's and Snowplow's."""
    settings = settings.replace(collector=given(host=host, port=port))
    log_to_stderr("collector", settings.log_format)
    from ...common.web import url_of
    from ...producers.collector.server import collect, listen

    with listen(settings) as listener:
        log.info("Collecting at %s", url_of(listener))
        if workers == 1:
            return collect(settings, listener, stop)
        with Supervisor(settings) as supervisor:
            for index in range(workers):
                supervisor.add(
                    f"collector-{index + 1}", partial(collect, settings, listener, workers=workers, index=index)
                )
            supervisor.run(stop)
            listener.close()  # Or it would go on taking connections that nobody answers.


@command(spool)
def status(settings: Settings, show: Show) -> None:
    """Show how much waits in the spool."""
    from ...producers.collector.spool_file import spool_status

    found = spool_status(settings)
    lines = [f"{found['records']:,} record(s) wait in {found['file']}, taking {decimal(found['bytes'])}."]
    if found["dead_letters"]:
        lines.append(f"{found['dead_letters']:,} of them are dead letters.")
    lines += [f"{file} is damaged, and has not been sent. {RECOVER}" for file in found["damaged"]]
    show(found, *lines)


@command(spool)
def drain(settings: Settings, show: Show) -> None:
    """Send the spool to Kafka, and exit once it is empty. Run it before retiring a machine."""
    from ...producers.collector.spool_file import damage_in, damaged_files, open_spool, spool_status
    from ...producers.outbox.relay import Relay

    if records := spool_status(settings)["records"]:
        Cluster(settings).topic(settings.topic.name)
        try:
            with stop_on_signals() as stop, closing(open_spool(settings)) as database:
                Relay(settings, database).run(stop, drain=True)
        except ClickstreamError as error:
            if damage := damage_in(error):
                raise ClickstreamError(f"The spool is damaged: {damage}.\n{RECOVER}") from error
            raise
        if stop.is_set():
            raise ClickstreamError("Interrupted. The rest is still in the spool.")
    if damaged := damaged_files(settings):
        raise ClickstreamError(f"Sent {records:,} record(s), but not those in {damaged[0]}.\n{RECOVER}")
    show({"sent": records}, f"Sent {records:,} record(s). The spool is empty.")


@command(app)
def dashboard(
    settings: Settings,
    stop: Event,
    chosen: Globals,
    host: Annotated[str | None, typer.Option(show_default="dashboard.host")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, show_default="dashboard.port")] = None,
) -> None:
    """Serve the dashboard: live numbers, funnels, retention, journeys and the state of the pipeline."""
    settings = settings.replace(dashboard=given(host=host, port=port))
    log_to_stderr("dashboard", settings.log_format)
    from ...analytics.dashboard.server import listen, serve
    from ...common.web import url_of

    with listen(settings) as listener:
        log.info("The dashboard is at %s", url_of(listener))
        serve(settings, listener, stop, demo=chosen.demo)


@command(app)
def relay(
    settings: Settings,
    stop: Event,
    show: Show,
    url: Annotated[
        str | None, typer.Option(help="The application's database.", show_default="outbox.url, or else the store")
    ] = None,
    drain: Annotated[bool, typer.Option("--drain", help="Exit once the outbox is empty.")] = False,
) -> None:
    """Send the events in a database's outbox to Kafka, in order. It creates the tables if they are missing."""
    if url == "":
        raise typer.BadParameter("it is empty", param_hint="--url")
    log_to_stderr("relay", settings.log_format)
    from ...common.health import Health
    from ...common.web import serving
    from ...producers.outbox.relay import Relay

    health, secret = Health(), settings.outbox.url
    url = url or (secret.get_secret_value() if secret else None)
    with serving(health, settings.worker.host, settings.worker.port):
        if database := when_available(partial(_with_tables, settings, url), stop, health):
            log.info("Relaying the outbox in %s", database.name)
            with closing(database):
                Relay(settings, database, health).run(stop, drain)
    show({"drained": drain and not stop.is_set()})


def _with_tables(settings: Settings, url: str | None) -> "Database":
    from ...common.database import Database
    from ...consumers.store import Store
    from ...producers import outbox

    if url is None:
        return Store(settings)  # Its tables come from its migrations.
    database = Database(settings, url)
    with database.transaction() as connection:
        outbox.create_tables(connection)
    return database
