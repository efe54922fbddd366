"""Applying the `redact` setting to what was stored before it: the archive, and then the counters and their state."""

import threading
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from ...common.errors import ClickstreamError
from ...common.kafka.cluster import Cluster
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import HOUR
from ...consumers.app.app import App
from ...consumers.archive.purging import purge
from ...consumers.archive.rewriting import Touched, rewrite
from ...consumers.archive.table import Archive
from ...consumers.erasure.remarks import redact_remarks
from ...consumers.runtime.groups import Groups
from ...consumers.store import Store
from ...consumers.store.groups import own_groups
from ...consumers.store.scrub import scrub
from ...consumers.tables.building import purge_tables
from ...schemas.redaction import redactor_of
from ...schemas.redaction.columns import redact_columns
from ..erase.finishing import alone, finish
from ..erase.report import days_of, kafka_copies
from ..replay import catch_up_archive, not_recountable, recount
from ..replay.recount import NO_CODE
from .record import Record
from .search import in_archive, in_counters, in_kafka, selection

INTERRUPTED = "Interrupted. `clickstream redact --execute` goes on from here."


def redact(
    settings: Settings,
    *,
    execute: bool = False,
    app: App | str | None = None,
    stop: threading.Event | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """The document that `clickstream redact --json` prints. It never has a match."""
    if not settings.redact:
        raise ClickstreamError(
            'The setting redact is empty, so there is nothing to apply.\nPut redact = ["email"] at the top of '
            "clickstream.toml, and restart the collector and the workers."
        )
    stop, groups, left = stop or threading.Event(), Groups(settings), not_recountable(settings, app)
    for name in ("metrics", "archive"):
        groups.require_store(settings.group(name))

    def proceed(phase: str, done: int, total: int | None) -> None:
        progress(phase, done, total)
        if stop.is_set():
            raise ClickstreamError(INTERRUPTED if execute else "Interrupted. Nothing was changed.")

    report: dict[str, Any] = {"executed": execute, "patterns": list(settings.redact)}
    with Store(settings) as store:
        if execute:
            with alone(settings, store, stop):
                finish(settings, groups.cluster, store, stop, app, proceed)  # Or a restored archive has the erased.
                report |= _execute(settings, groups.cluster, store, app, bool(left), stop, proceed)
        else:
            report |= _plan(settings, groups.cluster, store, proceed)
        report["kafka"] = kafka_copies(settings, groups.cluster, store)
        remains = _out_of_reach(settings, store, left, report)
        return report | {"unreachable": [{"what": what, "detail": detail} for what, detail in remains]}


def _plan(settings: Settings, cluster: Cluster, store: Store, progress: Progress) -> dict[str, Any]:
    record = Record.read(Archive(settings))
    archived, fields = in_archive(settings, progress)
    held, _ = in_kafka(settings, cluster, record, progress)
    counted = in_counters(settings, store)
    return {
        "events": archived.count,
        "fields": fields,
        "in_kafka": held.count,
        "counter_values": counted.count,
        "days": days_of(settings, archived.hours | held.hours | counted.hours | record.hours),
        "unfinished": bool(record.hours),
    }


def _execute(
    settings: Settings,
    cluster: Cluster,
    store: Store,
    app: App | str | None,
    leaves_aggregates: bool,
    stop: threading.Event,
    progress: Progress,
) -> dict[str, Any]:
    """An hour is recorded before its rows change, since nothing tells afterwards that they did.

    Kafka is searched too: the archive's worker may have redacted what another had already counted as it was.
    """
    archive = Archive(settings)
    record = Record.read(archive)
    held, ends = in_kafka(settings, cluster, record, progress)
    counted = in_counters(settings, store)
    record = record.with_hours(held.hours | counted.hours)
    if record.hours or archive.open():
        catch_up_archive(settings, stop)

    def note(touched: Touched) -> None:
        nonlocal record
        (record := record.with_hours({time // HOUR for time in touched.times})).write(archive)

    note(Touched())
    alter = partial(redact_columns, redactor_of(settings.redact))
    touched = rewrite(settings, selection(settings), alter, before=note, progress=partial(progress, "Rewriting"))
    others = purge(settings).others
    purge_tables(settings, stop, progress)
    recounted = recount(settings, record.hours, stop, app=app, progress=progress)["groups"]
    with store.transaction() as connection:
        redact_remarks(settings, connection)
    progress("Writing the store afresh", 0, None)
    scrub(store, stop)
    ends.with_hours(record.hours if leaves_aggregates else ()).write(archive)
    remaining = in_counters(settings, store)
    return {
        "events": touched.rows,
        "in_kafka": held.count,
        "counter_values": counted.count,
        "days": days_of(settings, record.hours),
        "recounted": recounted,
        "remaining": {"counter_values": remaining.count, "days": days_of(settings, remaining.hours)},
        "other_files": len(others),
    }


def _out_of_reach(
    settings: Settings, store: Store, aggregates: Mapping[str, str], report: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    if days := report.get("remaining", {}).get("days"):
        yield (
            "counters that still match",
            f"{report['remaining']['counter_values']:,} value(s), from {days[0]} to {days[-1]}. Either the archive "
            "lacks those days, or a worker runs without the setting: restart it, and run this again.",
        )
    for name, each in report.get("recounted", {}).items():
        if day := each["whole_from"]:
            yield (
                f"old counters of {name}",
                f"The archive does not hold the days before {day} whole, so their counters and state stay.",
            )
    for name, why in aggregates.items():
        remedy = f"{NO_CODE}. Run `clickstream redact --execute --app MODULE:APP`."
        yield f"the aggregate {name}", remedy if why.startswith(NO_CODE) else why
    with store.snapshot() as connection:
        kinds = {group.kind for group in own_groups(connection, settings).values()}
    if kinds & {"handler", "cron"}:
        yield "handlers", "Their state, their timers, their waiting and failed events, and what they sent elsewhere."
    if "bridge" in kinds or settings.bridges:
        yield "bridged topics", "They are only read."
    if others := report.get("other_files"):
        yield "other files in the archive", f"{others:,} that clickstream did not write."
    if not store.is_sqlite:
        yield "PostgreSQL's files", "Deleted rows stay on its disk until its vacuum and its log have reused the space."
    yield "spools and outboxes", "Their events are redacted as they are sent."
    yield "copies", "Backups, a bucket's old versions, exports, logs, imported files and earlier rejects files."
    yield "ids", "The user's, anonymous, event and correlation ids are left as they are. `erase` removes a person."
