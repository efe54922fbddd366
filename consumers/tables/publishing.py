"""Making each public table's Delta log say what the ledger does. It can be done again at any time."""

import json
from collections.abc import Callable

import pyarrow as pa
from deltalake import CommitProperties, Schema
from deltalake.transaction import AddAction

from ...common.times import from_ms, now_ms
from ..archive.files import removals, table_files
from ..archive.table import Archive
from .ledger import Freshness, Kind, Ledger, Part, Published, open_table, overtaking, sync_table


def publish(
    archive: Archive, ledger: Ledger, kind: Kind, schema: pa.Schema, freshness: Freshness, check: Callable[[], None]
) -> None:
    """`check` must fail if a rival has taken over. One that does so later commits after us, or fails our commit."""
    _commit(archive, ledger, kind, schema, freshness, check)
    parts = ledger.of(kind)
    sign_ins_at = min([freshness.at, *(ledger.times[part.step] for part in parts if kind != "people")])
    rows, size = sum(part.rows for part in parts), sum(part.size for part in parts)
    ledger.published[kind] = Published(freshness, rows, size, sign_ins_at)


def _commit(
    archive: Archive, ledger: Ledger, kind: Kind, schema: pa.Schema, freshness: Freshness, check: Callable[[], None]
) -> None:
    with overtaking():
        table, wanted = open_table(archive, kind, schema), Schema.from_arrow(schema)
        parts = {part.path.partition("/")[2]: part for part in ledger.of(kind)}
        is_same = table.schema() == wanted
        listed = {file.path for file in table_files(table)} if is_same else set()
        if is_same and listed == parts.keys():
            return
        check()
        actions = [*removals(listed - parts.keys()), *(_added(name, parts[name]) for name in parts.keys() - listed)]
        stands_for = {"clickstream.archive_version": str(freshness.archive_version), "clickstream.basis": ledger.basis}
        properties = CommitProperties(stands_for, max_commit_retries=0)
        table.create_write_transaction(
            actions, "append" if is_same else "overwrite", wanted, commit_properties=properties
        )
    sync_table(archive, kind)


def _added(name: str, part: Part) -> AddAction:
    """The log outlives the files, so its statistics are of times alone."""
    times = {"events": ["timestamp"], "sessions": ["started_at", "ended_at"]}.get(part.kind, [])
    days = {"day": part.day} if part.kind == "events" else {}
    first, last = (
        from_ms(at).isoformat(timespec="milliseconds").replace("+00:00", "Z") for at in (part.first, part.last)
    )
    least, most = (dict.fromkeys(times, at) | days for at in (first, last))
    statistics = {"numRecords": part.rows, "minValues": least, "maxValues": most, "nullCount": dict.fromkeys(least, 0)}
    return AddAction(name, part.size, {}, now_ms(), True, json.dumps(statistics))
