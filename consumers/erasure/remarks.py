"""What the store keeps of senders' and handlers' own words, with nothing to say whose they are."""

from collections.abc import Callable

import sqlalchemy as sa

from ...common.settings import Settings
from ...producers.violations import rename_blocked
from ...schemas.redaction import redactor_of
from ..store.groups import own_groups
from ..store.tables import groups

# Importing the collector's own table would give every worker the collector's metrics.
_REFUSALS = sa.table("clickstream_refusals_v1", sa.column("topic"), sa.column("last"))


def forget_remarks(settings: Settings, connection: sa.Connection) -> None:
    """Any of them may quote an erased person. Names are numbered, so that their counts stay apart."""
    numbers = dict[str, int]()
    _change_texts(settings, connection, lambda text: "Its description was removed by an erasure.")
    rename_blocked(settings, connection, lambda name: f"(erased {numbers.setdefault(name, len(numbers) + 1)})")


def redact_remarks(settings: Settings, connection: sa.Connection) -> None:
    _change_texts(settings, connection, redactor_of(settings.redact).text)
    rename_blocked(settings, connection, redactor_of(settings.redact).text)


def _change_texts(settings: Settings, connection: sa.Connection, change: Callable[[str], str]) -> None:
    """Why a worker is in trouble, and why the collector refused a request."""
    places = [(groups, groups.c.trouble, groups.c.name.in_(list(own_groups(connection, settings))))]
    if sa.inspect(connection).has_table(_REFUSALS.name):
        places += [(_REFUSALS, _REFUSALS.c.last, _REFUSALS.c.topic == settings.topic.name)]
    for table, column, is_ours in places:
        for text in connection.scalars(sa.select(column).where(is_ours, column.is_not(None)).distinct()).all():
            connection.execute(table.update().where(is_ours, column == text).values({column: change(text)}))
