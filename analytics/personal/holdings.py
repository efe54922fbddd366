"""What is held of people beside their events in the topic and the archive."""

import base64
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ...common.database import Database
from ...common.kafka.cluster import Cluster
from ...common.kafka.reading import read_records
from ...common.settings import Settings
from ...common.times import from_ms
from ...consumers.app.events import event_of
from ...consumers.app.work import Work
from ...consumers.erasure.filter import Erased, people_of
from ...consumers.erasure.store import their_records, their_states, their_work
from ...consumers.store import Store
from ...consumers.store.groups import read_groups
from ...producers.collector.spool_file import SpoolFile, spool_file
from ...schemas import ClickEvent, UnreadableRecord, decode
from ...schemas.redaction import redactor_of
from ...schemas.redaction.records import redact_letter
from ...schemas.wire.envelope import open_envelope

Holdings = dict[str, list[dict[str, Any]]]

KINDS = ("handler_state", "timers", "handler_events", "outbox", "spool", "dead_letters")


def holdings(settings: Settings, cluster: Cluster, theirs: Erased, erased: Erased) -> Holdings:
    """For each of `KINDS`. A dead letter that has been `erased` is left out."""
    found: Holdings = {kind: [] for kind in KINDS}
    with Store(settings) as store, store.snapshot(long=True) as connection:
        ours = [group for name, group in sorted(read_groups(connection).items()) if settings.owns(name)]
        for group in (group for group in ours if group.kind == "handler"):
            handler = {"handler": group.name.rpartition(".")[2]}
            for row in their_states(connection, group, theirs):
                found["handler_state"].append(handler | {"user_id": row.user_key, "state": json.loads(row.data)})
            for row in their_work(connection, group, theirs):
                event = {"event": _as_json(event_of(Work.from_stored(row).row)), "error": row.error}
                if row.timer is None:
                    found["handler_events"].append(handler | {"status": row.status} | event)
                else:
                    found["timers"].append(handler | {"timer": row.timer, "due": from_ms(row.due).isoformat()} | event)
        found["outbox"] += _waiting(settings, their_records(connection, theirs, ours))
    with other_outboxes(settings) as databases:
        for kind, database in databases.items():
            with database.snapshot(long=True) as connection:
                found[kind] += _waiting(settings, their_records(connection, theirs))
    topic = cluster.topic(settings.dead_letter_topic)
    for message in read_records(settings, topic.name, cluster.held(topic.name, topic.partitions)):
        if not theirs.is_surely_theirs(people_of(message, settings)) or erased.covers_message(message):
            continue
        envelope = open_envelope(redact_letter(redactor_of(settings.redact), message))
        if envelope and (envelope.topic == settings.topic.name or settings.owns(envelope.group)):
            said = {name: getattr(envelope, name) for name in ("group", "reason", "error")}
            found["dead_letters"].append(said | _content(message.value()))
    return found


@contextmanager
def other_outboxes(settings: Settings) -> Iterator[dict[str, Database]]:
    """The application's, and this machine's spool, where there are such."""
    databases: dict[str, Database] = {}
    try:
        if settings.outbox.url and settings.outbox.url != settings.store.url:
            databases["outbox"] = Database(settings, settings.outbox.url.get_secret_value())
        if spool_file(settings).exists():
            databases["spool"] = SpoolFile(settings)
        yield databases
    finally:
        for database in databases.values():
            database.close()


def _waiting(settings: Settings, rows: Iterable[Any]) -> Iterator[dict[str, Any]]:
    return ({"topic": row.topic or settings.topic.name} | _content(row.value) for row in rows)


def _content(value: bytes | None) -> dict[str, Any]:
    with suppress(UnreadableRecord):
        return {"event": _as_json(decode(value))}
    try:
        return {"value": (value or b"").decode()}
    except UnicodeDecodeError:
        return {"value_base64": base64.b64encode(value or b"").decode()}


def _as_json(event: ClickEvent) -> dict[str, Any]:
    return event.model_dump(mode="json", by_alias=True, exclude_none=True)
