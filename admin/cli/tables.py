"""`clickstream tables`"""

from collections.abc import Iterator, Mapping, Sequence
from threading import Event
from typing import Any

import typer
from rich.filesize import decimal

from ...common.settings import Settings
from . import sheets
from .commands import command
from .output import Show, progress_bar, table

app = typer.Typer(help="The clean tables events, sessions and people, for other tools to read.", no_args_is_help=True)


@command(app, csv=sheets.listed())
def build(settings: Settings, stop: Event, show: Show) -> None:
    """Bring the tables up to date with the archive now. The archive's workers also do so from time to time."""
    from ..tables import build_tables

    with progress_bar() as progress:
        tables = build_tables(settings, stop=stop, progress=progress)
    show(tables, *_described(tables, "The archive is empty, so there is nothing to build."))


@command(app, csv=sheets.listed())
def list_(settings: Settings, show: Show) -> None:
    """Show where the tables are, and how fresh."""
    from ...consumers.tables.status import list_tables

    tables = list_tables(settings)
    show(tables, *_described(tables, "They are not built yet. `clickstream tables build` does that now."))


def _described(tables: Sequence[Mapping[str, Any]], if_unbuilt: str) -> Iterator[Any]:
    yield table(
        [
            {
                "name": each["name"],
                "rows": each["rows"],
                "size": each["built_at"] and decimal(each["bytes"]),
                "built_at": each["built_at"] or "never",
                "records_behind": each["behind"],
            }
            for each in tables
        ]
    )
    yield from (each["url"] for each in tables)  # Outside the table, which would fold a long one.
    if not all(each["built_at"] for each in tables):
        yield if_unbuilt
    elif any(each["behind"] for each in tables):
        yield "The archive's workers take in the newer records in time. `clickstream tables build` does it now."
    else:
        yield "They have all that is in the archive."
