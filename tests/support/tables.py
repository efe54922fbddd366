"""The clean events and sessions, as queries see them and as another tool does."""

import threading
from unittest import mock

import polars as pl

from clickstream.analytics.queries import scope
from clickstream.analytics.queries.engine import rows
from clickstream.analytics.ranges import Range
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.tables import building, columns
from clickstream.consumers.tables.ledger import Ledger, url_of


def build(settings):
    building.build(settings, threading.Event())


def without_tables():
    """Within this, queries read the raw archive alone."""
    return mock.patch.object(scope, "read_ledger", lambda archive: Ledger())


def queried(settings, start=None, end=None, site=None):
    """Every column of the events, under the table's names, of the bots' events and of the sessions."""
    with scope.open_scope(settings, site, Range(start, end, settings.zone), None, "sessions") as found:
        bots = found.clean.events(found.span.start, found.span.end, "bots")
        relations = {"events": columns.to_stored(found.counted), "bots": columns.to_stored(bots)}
        relations["sessions"] = f"FROM {found.sessions()}"
        return {name: _in_order(rows(found.connection, query)) for name, query in relations.items()}


def published(settings, name):
    storage = settings.archive.storage
    options = storage | {"aws_allow_http": "true"} if storage else None
    return _in_order(pl.read_delta(url_of(Archive(settings), name), storage_options=options).to_dicts())


def _in_order(found):
    return sorted(
        found, key=lambda row: [row.get(name) for name in ("session_id", "partition", "offset", "person_key")]
    )
