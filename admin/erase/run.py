"""`erase`: the plan, and the erasure."""

import secrets
import threading
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ...analytics.personal.holdings import holdings
from ...analytics.personal.identity import numbered
from ...analytics.personal.search import Search, checked_ids, search
from ...common.errors import ClickstreamError, WrongChoice
from ...common.kafka.cluster import Cluster
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import now_ms
from ...consumers.app.app import App
from ...consumers.erasure.entries import ANY_SITE, Erasure, own_key
from ...consumers.erasure.filter import Erased
from ...consumers.erasure.store import FILES, read_pending
from ...consumers.erasure.topic import make_list_topic, publish, read_erasures, read_list
from ...consumers.runtime.groups import Groups
from ...consumers.store import Store
from ...producers.importer.text_file import open_text
from ..replay import not_recountable
from .finishing import alone, finish, lost_erasures, restore_list
from .report import days_of, kafka_copies, moment, out_of_reach

MOST_IDS = 1_000_000


def erase_users(
    settings: Settings,
    users: Collection[str],
    *,
    site: str | None = None,
    suppress: bool = False,
    execute: bool = False,
    app: App | str | None = None,
    stop: threading.Event | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Report what is held of these people and, with `execute`, remove it for good.

    Returns what `clickstream erase --json` prints, which after `execute` names nobody.
    Whatever an earlier erasure has left undone is done too, also if no users are given.
    """
    given, stop = checked_ids([users] if isinstance(users, str) else users), stop or threading.Event()
    if len(given) > MOST_IDS:
        raise WrongChoice(f"One erasure takes at most {MOST_IDS:,} ids, not {len(given):,}.")
    groups, left = Groups(settings), not_recountable(settings, app)
    for name in ("metrics", "archive"):
        groups.require_store(settings.group(name))
    report: dict[str, Any] = {"executed": execute, "at": None, "suppress": suppress, "people": 0, "events": 0}
    report |= {"days": [], "held": {}, "found": [], "left": [], "unknown": [], "notes": []}
    cluster, outcome = groups.cluster, None
    with Store(settings) as store:
        if not execute:
            if given:
                with search(settings, given, site, is_erasing=True, progress=progress) as found:
                    report |= _describe(settings, found, site, *found.events_and_hours())
            report["unfinished"] = sum(not each["finished"] for each in list_erasures(settings))
        else:
            with alone(settings, store, stop):
                if lost := lost_erasures(settings, cluster, store):
                    restore_list(settings, cluster, lost)
                erasure = _interrupted(read_list(cluster), given, site, suppress)
                if given and not erasure:
                    with search(settings, given, site, is_erasing=True, progress=progress) as found:
                        counts, hours = found.events_and_hours()
                        report |= _nameless(_describe(settings, found, site, counts, hours))
                    if stop.is_set():
                        raise ClickstreamError("Interrupted. Nobody has been erased.")
                    erasure = _begin(settings, found, site, suppress, sum(counts.values()), hours)
                outcome = finish(settings, cluster, store, stop, app, progress)
            if erasure:
                report |= _record(settings, next(each for each in read_erasures(cluster) if each.at == erasure.at))
            report |= {"recounted": outcome.recounted, "unfinished": 0, "finished": outcome.erasures}
        report["kafka"] = kafka_copies(settings, cluster, store)
        report["unreachable"] = out_of_reach(settings, store, left, outcome)
    return report


def list_erasures(settings: Settings) -> list[dict[str, Any]]:
    """The erasures that were made, oldest first. `pending` has the groups that still count the erased."""
    with Store(settings) as store, store.snapshot() as connection:
        pending = read_pending(settings, connection)
    return [
        _record(settings, each)
        | {
            "finished": bool(each.finished_at) and FILES not in pending.get(each.at, {FILES}),
            "finished_at": each.finished_at and moment(settings, each.finished_at),
            "pending": sorted(name.rpartition(".")[2] for name in pending.get(each.at, set()) - {FILES}),
        }
        for each in read_erasures(Cluster(settings))
    ]


def read_ids(file: Path) -> list[str]:
    """One on each line. Nothing is guessed, since a misread id would leave its person unerased."""
    lines = [(number, text) for number, line in open_text(file).lines() if (text := line.strip())]
    if not lines:
        raise ClickstreamError(f"{file} has no ids. Put one on each line.")
    for number, text in lines:
        if any(mark in text for mark in ',;\t"\ufffd\ufeff') or not text.isprintable():
            raise ClickstreamError(
                f"Line {number} of {file} is not one bare id: it has a separator, a quote or an unreadable character.\n"
                "Put one id on each line, in UTF-8. An id that really has such a character can be an argument."
            )
    return [text for _, text in lines]


def _describe(
    settings: Settings, found: Search, site: str | None, counts: dict[tuple[str, str], int], hours: Sequence[int]
) -> dict[str, Any]:
    people, notes = found.people, []
    held = holdings(settings, found.cluster, found.as_filter(_unknown(found, site)), found.erased)
    if people.unknown:
        there = f" of the site {site!r}" if site else ""
        notes.append(
            f"No event{there} has {len(people.unknown):,} of the ids ({numbered(list(people.unknown))}). "
            "They go on the list all the same, so that a copy which comes later stays out."
        )
    if people.elsewhere:
        notes.append(
            f"{len(people.elsewhere):,} id(s) are in use on another site. A handler has one state for an id on "
            "all sites, so that stays until the id is erased on the last."
        )
    if not found.table:
        notes.append(
            "There is no archive, so only what Kafka holds was searched. If there are numbers to count again, an "
            "archive is made from Kafka for that. The numbers of days that Kafka no longer holds whole stay."
        )
    return {
        "people": len(people.found),
        "events": sum(counts.values()),
        "days": days_of(settings, hours),
        "held": {kind: len(each) for kind, each in held.items()},
        "found": [
            each._asdict() | {"events": sum(counts.get((each.site, n), 0) for n in (each.user_id, *each.anonymous_ids))}
            for each in people.found
        ],
        "left": [each._asdict() for each in people.left],
        "unknown": list(people.unknown),
        "notes": notes,
    }


def _nameless(plan: dict[str, Any]) -> dict[str, Any]:
    return plan | {"found": [], "left": [left | {"id": None} for left in plan["left"]]}


def _record(settings: Settings, erasure: Erasure) -> dict[str, Any]:
    facts = erasure.model_dump(include={"suppress", "people", "events"})
    return {"at": moment(settings, erasure.at), **facts, "days": days_of(settings, erasure.hours)}


def _unknown(found: Search, site: str | None) -> list[tuple[str, str]]:
    """An id that has been erased before keeps its sites, so that erasing it again widens nothing."""
    return [
        (where, name)
        for name in found.people.unknown.values()
        for where in ([site] if site else {rule.site for rule in found.erased.rules(name)} or [ANY_SITE])
    ]


def _interrupted(erased: Erased, given: Sequence[str], site: str | None, suppress: bool) -> Erasure | None:
    """The one that this same command began."""
    for erasure in erased.erasures:
        if given and not erasure.finished_at and erasure.suppress == suppress:
            its = erased.only([erasure.at])
            if all(its.has(name, site) or its.has(name, site, role="shared") for name in given):
                return erasure
    return None


def _begin(
    settings: Settings, found: Search, site: str | None, suppress: bool, events: int, hours: list[int]
) -> Erasure | None:
    """From here on the list alone knows whom to erase, and any later run can finish."""
    if not (found.people.found or found.people.unknown):
        return None
    earlier = found.erased.erasures
    key = own_key(settings) or next((each.key for each in earlier if each.key), None) or secrets.token_hex(32)
    erasure = found.as_erasure(
        key,
        _unknown(found, site),
        **({"key": None} if settings.erasure_key else {}),
        at=max([now_ms(), *(each.at + 1 for each in earlier)]),
        suppress=suppress,
        people=len(found.people.found),
        events=events,
        hours=hours,
        has_archive=found.table is not None,
        surveyed=(found.topic.id, {partition: span.stop for partition, span in found.held.items()}),
    )
    make_list_topic(found.cluster)
    publish(settings, erasure, with_hashes=True)
    read_list(found.cluster, len(earlier) + 1)  # Every broker may not know of a new topic yet.
    return erasure
