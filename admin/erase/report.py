"""What an erasure leaves: Kafka's copy, and whatever it cannot reach."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...common.errors import ClickstreamError
from ...common.kafka.cluster import Cluster
from ...common.kafka.topics import topic_config
from ...common.settings import Settings
from ...common.times import DAY, HOUR, MILLISECOND, from_ms, now_ms
from ...consumers.store import Store
from ...consumers.store.generations import current_generation
from ...consumers.store.groups import Group, own_groups
from ...producers.collector.spool_file import damaged_files
from ...schemas.wire.envelope import RETENTION
from ..replay.history import History, earliest_day
from ..replay.recount import NO_CODE
from .finishing import Outcome

_SEGMENT = 7 * DAY  # Kafka's default.
_FOR_EVER = 100 * 365 * DAY
_NAMED = 5


def moment(settings: Settings, instant: int) -> str:
    return from_ms(instant, settings.zone).isoformat(timespec="seconds")


def days_of(settings: Settings, hours: Collection[int]) -> list[str]:
    """In some zones, an hour has parts in two."""
    return sorted({moment(settings, hour * HOUR + part)[:10] for hour in hours for part in (0, HOUR - 1)})


def kafka_copies(settings: Settings, cluster: Cluster, store: Store) -> list[dict[str, Any]]:
    """When each topic's records of now expire. Kafka deletes whole segments, so they are `gone_by` a later time."""
    keyed = [group.topic for group in _groups(settings, store) if group.kind == "handler" and group.topic]
    declared = dict.fromkeys([settings.topic.name, *keyed], settings.topic.retention)
    copies, now = [], now_ms()
    for name, retention in (declared | {settings.dead_letter_topic: RETENTION}).items():
        config = {}
        with suppress(ClickstreamError):  # This user may not be allowed to look.
            config = topic_config(cluster, name)
        kept, segment = (
            int(config.get("retention.ms", retention // MILLISECOND)),
            int(config.get("segment.ms", _SEGMENT)),
        )
        ends = 0 <= kept < _FOR_EVER and "delete" in config.get("cleanup.policy", "delete")
        copies.append(
            {
                "topic": name,
                "expires": moment(settings, now + kept) if ends else None,
                "gone_by": moment(settings, now + kept + min(kept, segment)) if ends else None,
            }
        )
    return copies


def out_of_reach(
    settings: Settings, store: Store, aggregates: Mapping[str, str], outcome: Outcome | None
) -> list[dict[str, str]]:
    """`aggregates` has the reason for each that cannot be counted again."""
    return [{"what": what, "detail": detail} for what, detail in _out_of_reach(settings, store, aggregates, outcome)]


def _out_of_reach(
    settings: Settings, store: Store, aggregates: Mapping[str, str], outcome: Outcome | None
) -> Iterator[tuple[str, str]]:
    yield "backups", "Those of the store and the archive, and a bucket's old versions. A restored one is erased again."
    if not store.is_sqlite:
        yield "PostgreSQL's files", "Deleted rows stay on its disk until its vacuum and its log have reused the space."
    wholes = {name: each["whole_from"] for name, each in outcome.recounted.items()} if outcome else {}
    for name, day in (wholes or {"metrics": _whole_from(settings, store)}).items():
        if day:
            yield (
                f"old counters of {name}",
                f"The archive does not hold the days before {day} whole, so their counters and state stay. "
                f"`clickstream prune --before {day}` drops the state, which has the ids.",
            )
    for name, why in aggregates.items():
        remedy = f"{NO_CODE}. Its app's worker counts it again, as does `erase --execute --app MODULE:APP`."
        yield f"the aggregate {name}", remedy if why.startswith(NO_CODE) else why
    groups = _groups(settings, store)
    if keyed := [group.name.rpartition(".")[2] for group in groups if group.kind == "handler" and group.topic]:
        yield "state under another key", f"That of {_some(keyed)}, which goes by key= and not by the user."
    if any(group.kind in ("handler", "cron") for group in groups):
        yield "what handlers sent elsewhere", "Their outside calls, and what they emitted to other topics."
    if bridged := {*(g.topic for g in groups if g.kind == "bridge" and g.topic), *(b.topic for b in settings.bridges)}:
        yield "bridged topics", f"{_some(bridged)}, with the dead letters that name the user in a field of their own."
    rejects = list((settings.data_dir / "rejects").glob("*"))
    here = f"{len(rejects):,} in {settings.data_dir / 'rejects'}, and any" if rejects else "Any"
    yield "rejects files", f"{here} that `import --rejects` wrote. Also imported files, exports and logs."
    file = Path(store.engine.url.database or "")
    if aside := [*damaged_files(settings), *(file.parent.glob(f"{file.name}.damaged-*") if store.is_sqlite else ())]:
        yield "damaged files that were kept", f"{_some(list(map(str, aside)))}."
    if outcome and outcome.other_files:
        yield "other files in the archive", f"{len(outcome.other_files):,} that clickstream did not write."
    yield "other machines' spools", "They are sent to Kafka, where the list keeps these events out."


def _groups(settings: Settings, store: Store) -> list[Group]:
    with store.snapshot() as connection:
        return list(own_groups(connection, settings).values())


def _whole_from(settings: Settings, store: Store) -> str | None:
    with store.snapshot() as connection:
        served = current_generation(connection, settings.group("metrics"))
    day = served and earliest_day(store, served, History(settings))
    return moment(settings, day)[:10] if day else None


def _some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")
