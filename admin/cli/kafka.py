"""`clickstream kafka`"""

import typer

from ...common.settings import Settings
from ..local import LocalKafka
from . import sheets
from .commands import command
from .options import Brokers
from .output import Show, table

app = typer.Typer(help="Run Apache Kafka on this machine, in the background.", no_args_is_help=True)


@command(app)
def start(settings: Settings, show: Show, brokers: Brokers = None) -> None:
    """Start every broker that is down, and wait until the cluster is usable."""
    kafka = LocalKafka(settings.data_dir)
    kafka.start(brokers)
    _show(kafka, show)


@command(app)
def stop(settings: Settings, show: Show) -> None:
    """Stop the brokers. Their data is kept."""
    kafka = LocalKafka(settings.data_dir)
    kafka.stop()
    show(kafka.status(), "Kafka is stopped.")


@command(app, csv=sheets.listed("brokers"))
def status(settings: Settings, show: Show) -> None:
    """Probe each broker. The exit status is 1 unless all are up."""
    if not _show(LocalKafka(settings.data_dir), show):
        raise typer.Exit(1)


def _show(kafka: LocalKafka, show: Show) -> bool:
    found = kafka.status()
    is_up = bool(found["brokers"]) and all(broker["up"] for broker in found["brokers"])
    verdict = f"is up at {found['bootstrap_servers']}." if is_up else "is not up. Run `clickstream kafka start`."
    show(found, found["brokers"] and table(found["brokers"]), f"Kafka {verdict}")
    return is_up
