"""One person's part of `export`."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from ...common.files import replacing
from ...common.settings import Settings
from ...consumers.archive.rows import to_rows
from ...consumers.archive.table import POSITION, SCHEMA
from ...consumers.erasure.entries import ANY_SITE
from ...consumers.erasure.filter import COLUMNS
from ...consumers.metrics.definition import Definition
from ...consumers.tables.views import LOG_ORDER
from .holdings import holdings
from .search import Search

VERSION = 1


def gather(settings: Settings, found: Search) -> str:
    """A relation of their events, each once. Those that bots made or `exclude` leaves out are held too."""
    connection, theirs = found.connection, found.as_filter()
    parts = [pl.DataFrame(SCHEMA.empty_table())]
    if found.people.found:
        own = (events.filter(theirs.covers(events)) for events in found.beyond_archive())
        parts += [to_rows(events, found.epoch, Definition.of(settings)) for events in own if len(events)]
        archived = connection.sql("FROM all_records SEMI JOIN theirs USING (site, user_id)").to_arrow_table()
        parts.append(pl.DataFrame(archived).select(SCHEMA.names).cast(parts[0].schema))
    person = next((person.user_id for person in found.people.found), None)
    rows = found.erased.without(pl.concat(parts).unique(POSITION, keep="last")).with_columns(
        person_id=pl.lit(person, pl.String)
    )
    connection.register("their_rows", rows.to_arrow())
    copy = ", ".join((*COLUMNS[:3], "event_id", "event_type", "url", "properties"))
    return f"(FROM their_rows QUALIFY row_number() OVER (PARTITION BY {copy} ORDER BY {LOG_ORDER}) = 1)"


def write_holdings(settings: Settings, found: Search, site: str | None, events_file: Path) -> dict[str, Any]:
    """What is no event goes to a JSON file beside the events, if there is any. Returns its part of the report."""
    people, notes = found.people, []
    theirs = found.as_filter([(site or ANY_SITE, name) for name in people.unknown.values()])
    held, file = holdings(settings, found.cluster, theirs, found.erased), Path(f"{events_file}.other.json")
    ids = sorted(name for _, name in people.ids)
    if has_more := any(held.values()):
        with replacing(file) as stream:
            stream.write(json.dumps({"format": VERSION, "ids": ids, **held}, indent=2, ensure_ascii=False).encode())
        counts = ", ".join(f"{kind.replace('_', ' ')} ({len(each):,})" for kind, each in held.items() if each)
        notes.append(f"What else is held is in {file}: {counts}.")
    elif file.exists():
        notes.append(f"Nothing else is held. {file} is from an earlier export, and may be another person's.")
    if people.unknown:
        notes.append(f"No event of the site {site!r} has this id." if site else "No event has this id.")
    notes += [f"Left out the id {left.id!r}: {left.reason}." for left in people.left]
    if people.elsewhere:
        notes.append("Left out handlers' state under an id that another site has.")
    if not found.table:
        notes.append("There is no archive, so only what Kafka holds was searched.")
    return {"ids": ids, "other_file": str(file) if has_more else None, "notes": notes}
