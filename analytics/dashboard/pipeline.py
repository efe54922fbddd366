"""The Pipeline view's answers, from Kafka."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from operator import itemgetter
from typing import Any

from confluent_kafka import Message
from starlette.datastructures import QueryParams

from ...common.errors import ClickstreamError
from ...common.kafka.cluster import Cluster
from ...common.kafka.reading import RecordReader
from ...common.settings import Settings
from ...common.times import HOUR, SECOND, from_ms, now_ms, to_ms
from ...consumers.erasure.topic import Watched
from ...consumers.runtime.groups import Groups
from ...consumers.runtime.letters import Failure, letters_of, read_entry
from ...schemas import UnreadableRecord
from ...schemas.redaction import redactor_of
from ...schemas.redaction.records import redact_event, redact_letter
from ...schemas.registry.client import open_registry
from ...schemas.wire.records import decode_message
from .arguments import choice, limit

Answer = dict[str, Any]

_KEPT = 100
_BEHIND = 10  # Seconds.
_STEP, _STEPS = 10 * SECOND, 30
_OF_A_GROUP = ("group", "state", "paused", "replaying", "lag", "lag_seconds")
_SEARCHED = ("userId", "anonymousId", "eventId", "correlationId", "eventType", "site", "url")
_SEARCHED_BYTES = 16_384  # Of a dead letter.


class Pipeline:
    """Keeps its Kafka clients and what they have read, however many browsers ask."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._registry = settings, open_registry(settings)
        self._events = _Newest(settings, settings.topic.name, self._event)
        self._letters = _Newest(settings, settings.dead_letter_topic, self._letter)
        self._sent_before: dict[tuple[str, int], int] = {}
        self._groups: list[Answer] = []
        self._status: Answer = {}
        self._groups_expire = self._status_expires = 0.0

    def status(self, _query: QueryParams) -> Answer:
        """Why the live numbers are out of date, if they are."""
        if time.monotonic() >= self._status_expires:
            self._status = {"problem": self._problem()}
            self._status_expires = time.monotonic() + 4
        return self._status

    def throughput(self, _query: QueryParams) -> Answer:
        """Kafka's index of sending times gives the last minutes, even if nobody was watching."""
        topic, now = self._cluster.topic(self._settings.topic.name), now_ms()
        last = now - now % _STEP
        edges = range(last - _STEPS * _STEP, last + 1, _STEP)
        sent = [
            self._sent_before.get((topic.id, edge))
            or sum(self._cluster.offsets_at(topic.name, topic.partitions, edge).values())
            for edge in edges
        ]
        # Records sent just before the newest edge may still be on their way.
        self._sent_before = {(topic.id, edge): total for edge, total in zip(edges[:-1], sent, strict=False)}
        return {
            "topic": topic.name,
            "partitions": len(topic.partitions),
            "held": sum(map(len, self._cluster.held(topic.name, topic.partitions).values())),
            "series": [
                {"start": self._time(edge), "per_second": max(after - before, 0) * SECOND / _STEP}
                for edge, before, after in zip(edges, sent, sent[1:], strict=False)
            ],
        }

    def groups(self, _query: QueryParams) -> Answer:
        """Kafka is asked about each group by a client of that group's name, so the answer is kept for a while."""
        if time.monotonic() >= self._groups_expire:
            groups = Groups(self._settings)
            # Only ours: a shared cluster can have thousands.
            found = [groups.listed(name) for name in groups.names if self._settings.owns(name)]
            self._groups = [
                {name: row[name] for name in _OF_A_GROUP} | {"members": len(row["members"])} for row in found
            ]
            self._groups_expire = time.monotonic() + 4
        return {"groups": self._groups}

    def events(self, query: QueryParams) -> Answer:
        text, most = _sought(query), limit(query, 20)
        hidden = "simulated" if choice(query, "simulated", ("show", "hide"), "show") == "hide" else None
        _, rows = self._events.read(self._cluster)
        found = [
            row
            for row in _with_copies(rows)
            if row["event"].get("origin", "") != hidden
            and any(text in row["event"].get(name, "").lower() for name in _SEARCHED)
        ]
        return {"searched": len(rows), "events": found[:most], "truncated": len(found) > most}

    def dead_letters(self, query: QueryParams) -> Answer:
        text, most = _sought(query), limit(query, 20)
        held, rows = self._letters.read(self._cluster)
        rows.sort(key=lambda row: row["place"])
        records = {row["place"]: row for row in rows}
        unresolved = [letter for letter in letters_of(row["entry"] for row in rows) if not letter.is_resolved]
        found = [
            letter
            for letter in reversed(unresolved)
            if text in letter.id.lower() or text in records[letter.latest.place]["searched"]
        ]
        letters = [
            {
                "id": letter.id,
                "reason": letter.latest.envelope.reason,
                "error": letter.latest.envelope.error,
                "groups": letter.groups,
                "attempts": letter.attempts,
                "failed_at": self._time(letter.latest.failed_at),
                "value": records[letter.latest.place]["value"],
            }
            for letter in found[:most]
        ]
        return {"held": held, "searched": len(unresolved), "letters": letters, "truncated": len(found) > most}

    def close(self) -> None:
        self._events.close()
        self._letters.close()

    @cached_property
    def _cluster(self) -> Cluster:
        return Cluster(self._settings, timeout=3)

    def _problem(self) -> Answer | None:
        try:
            self._cluster.topic(self._settings.topic.name)
        except ClickstreamError as error:
            return {"title": "Kafka is not available", "detail": f"These numbers may lack the newest events. {error}"}
        group = Groups(self._settings).describe(self._settings.group("metrics"))
        # A worker that is keeping up still lags by a commit.
        if not group["lag"] or group["lag_seconds"] < _BEHIND + 2 * self._settings.worker.commit_every.total_seconds():
            return None
        title = "The workers are behind" if group["members"] else "No worker is counting"
        since = self._time(now_ms() - round(group["lag_seconds"] * SECOND))[:19].replace("T", " ")
        return {
            "title": "Counting is paused" if group["paused"] else title,
            "detail": f"{group['lag']:,} event(s) in Kafka are not counted yet. The oldest was sent at {since}.",
        }

    def _event(self, message: Message) -> Answer:
        row = {"partition": message.partition(), "offset": message.offset(), "sent": self._time(message.timestamp()[1])}
        redactor = redactor_of(self._settings.redact)
        try:
            event = redact_event(redactor, decode_message(message, self._settings.topic.epoch, self._registry))
        except UnreadableRecord as error:
            return row | {"event": {}, "error": redactor.text(str(error))}
        return row | {"event": event.model_dump(mode="json", by_alias=True, exclude_none=True), "error": None}

    def _letter(self, message: Message) -> Answer | None:
        message = redact_letter(redactor_of(self._settings.redact), message)
        if not (entry := read_entry(message, self._settings.topic.name, self._settings.owns)):
            return None
        key, value = message.key() or b"", message.value() or b""
        causes = (entry.envelope.reason, entry.envelope.error) if isinstance(entry, Failure) else ()
        texts = [*causes, *(part[:_SEARCHED_BYTES].decode(errors="replace") for part in (key, value))]
        # Avro has its texts as they are, but JSON may have escaped them.
        with suppress(ValueError, RecursionError):
            texts.append(json.dumps(json.loads(value[:_SEARCHED_BYTES]), ensure_ascii=False))
        return {
            "entry": entry,
            "place": (message.partition(), message.offset()),
            "value": value[:500].decode(errors="replace"),
            "searched": "\n".join(texts).lower(),
        }

    def _time(self, instant: int) -> str:
        # A record's time is whatever its producer said.
        return from_ms(min(max(instant, 0), 10**14), self._settings.zone).isoformat(timespec="seconds")


def _sought(query: QueryParams) -> str:
    return query.get("search", "").strip().lower()


def _with_copies(rows: list[Answer]) -> list[Answer]:
    """Each with `copy_of`: the offset of an earlier one of them that makes it a duplicate, or None."""
    firsts: dict[tuple[object, ...], int] = {}
    originals: dict[tuple[int, int], int | None] = {}
    for row in sorted((row for row in rows if row["event"]), key=itemgetter("offset")):
        ids = row["partition"], *map(row["event"].get, ("site", "userId", "eventId"))
        hour = to_ms(datetime.fromisoformat(row["event"]["timestamp"])) // HOUR
        earlier = [firsts[ids, near] for near in (hour - 1, hour, hour + 1) if (ids, near) in firsts]
        originals[row["partition"], row["offset"]] = min(earlier, default=None)
        firsts.setdefault((ids, hour), row["offset"])
    return [row | {"copy_of": originals.get((row["partition"], row["offset"]))} for row in rows]


class _Newest:
    """The last records of each of a topic's partitions. Each is fetched once, and only while somebody asks."""

    def __init__(self, settings: Settings, topic: str, describe: Callable[[Message], dict[str, Any] | None]) -> None:
        self._reader, self._name, self._describe = RecordReader(settings), topic, describe
        self._lock, self._topic_id = threading.Lock(), ""
        self._list, self._erasures = Watched(settings), 0
        self._ends: dict[int, int] = {}
        self._rows: dict[tuple[int, int, int], dict[str, Any]] = {}  # By time of sending, partition and offset.

    def read(self, cluster: Cluster) -> tuple[int, list[dict[str, Any]]]:
        """How many records the topic holds, and the last ones as described, newest first."""
        with self._lock:
            topic, erased = cluster.topic(self._name), self._list.now(cluster)
            if (topic.id, len(erased)) != (self._topic_id, self._erasures):
                self._topic_id, self._erasures, self._ends, self._rows = topic.id, len(erased), {}, {}
            held = cluster.held(topic.name, topic.partitions)
            kept = {partition: span[-_KEPT:] for partition, span in held.items()}
            unread = {p: range(max(span.start, self._ends.get(p, 0)), span.stop) for p, span in kept.items()}
            for message in self._reader.read(topic.name, unread):
                if not erased.covers_message(message) and (row := self._describe(message)):
                    self._rows[message.timestamp()[1], message.partition() or 0, message.offset() or 0] = row
            self._ends = {partition: span.stop for partition, span in held.items()}
            self._rows = {at: row for at, row in self._rows.items() if at[2] in kept[at[1]]}
            return sum(map(len, held.values())), [self._rows[at] for at in sorted(self._rows, reverse=True)]

    def close(self) -> None:
        with self._lock:
            self._reader.close()
