"""The store's tables as they are now. `migrations` has how they came to be."""

from typing import Any

import sqlalchemy as sa

from ...common import leases
from ...producers import outbox

RECOUNTED = (
    *("events", "page_views", "visitors", "sessions", "bounces", "duration_ms", "revenue"),
    *("duplicates", "bot_events", "other_currency_events", "unreadable_revenue_events", "cookieless_events"),
)
"""The measures that the archive's records alone decide."""
MEASURES = (*RECOUNTED, "frozen_events", "whole", "billionths", "session_ends")
"""`session_ends` is the sessions whose latest event is in a minute. It moves on with each event."""
BILLION = 10**9
WIDE_MEASURES = ("revenue", "whole", "billionths")
"""Sums of users' numbers could overflow 64 bits, so these have 128."""


def joined_sum(whole: int, billionths: int) -> float:
    """An aggregate's sum is kept in two integers, so that it is exact in any order."""
    total = whole * BILLION + billionths
    return total // BILLION if total % BILLION == 0 else total / BILLION


# Compared by bytes, as on SQLite, whatever the database's locale.
_KEY_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_INT, _LONG = sa.Integer, sa.BigInteger

metadata = sa.MetaData()
leases.table.to_metadata(metadata)
outbox.table.to_metadata(metadata)


def _table(
    name: str, key: dict[str, Any], columns: dict[str, Any], nullable: dict[str, Any] | None = None, **options: Any
) -> sa.Table:
    return sa.Table(
        f"clickstream_{name}",
        metadata,
        *(sa.Column(name, kind, primary_key=True) for name, kind in key.items()),
        *(sa.Column(name, kind, nullable=False) for name, kind in columns.items()),
        *(sa.Column(name, kind) for name, kind in (nullable or {}).items()),
        **options,
    )


identity = _table("store", {"id": sa.Text}, {})
groups = _table(
    "groups",
    {"name": sa.Text},
    {"generation": _INT, "kind": sa.Text, "paused": sa.Boolean, "held_until": _LONG},
    {
        "previous": _INT,
        "building": _INT,
        "app": sa.Text,
        "dropped": sa.Boolean,
        "trouble": sa.Text,
        "trouble_until": _LONG,
        "topic": sa.Text,
        "cluster": sa.Text,
    },
)
# Ids are unique across groups, so the tables below need not repeat the group's name.
generations = _table(
    "generations",
    {"id": _INT},
    {"group_name": sa.Text, "definition": sa.Text, "created_at": _LONG},
    {"frozen_before": _LONG, "frozen_at": sa.Text, "outdated_before": _LONG},
    sqlite_autoincrement=True,
)
freezes = _table("freezes", {"generation": _INT, "frozen_before": _LONG}, {"frozen_at": sa.Text})
# `pending` is a JSON list of what has yet to be rid of the erased, and `copy` is the erasure as the list has it.
# `prefix` is that of a pipeline's groups.
erasures = _table("erasures", {"prefix": sa.Text, "at": _LONG}, {"pending": sa.Text, "copy": sa.Text})
_PARTITION = {"generation": _INT, "partition": _INT}
offsets = _table("offsets", _PARTITION, {"epoch": _INT, "topic_id": sa.Text, "next_offset": _LONG}, {"mark": _LONG})
gaps = _table("gaps", _PARTITION | {"epoch": _INT, "start_offset": _LONG}, {"end_offset": _LONG})
state = _table("state", _PARTITION | {"kind": _KEY_TEXT, "hour": _INT, "piece": _INT}, {"data": sa.LargeBinary})
# Each row is a piece, with `length` rows of counters in its `data`.
counters = _table(
    "counters",
    {"id": _LONG().with_variant(_INT, "sqlite")},
    {"generation": _INT, "grain": _KEY_TEXT, "dimension": _KEY_TEXT}
    | dict.fromkeys(("day", "branch", "first_bucket", "last_bucket"), _LONG)
    | {"length": _INT, "data": sa.LargeBinary},
)
sa.Index("clickstream_counters_pile", *counters.c["generation", "grain", "dimension", "day", "branch"])
homes = _table("homes", {"generation": _INT, "home": _INT}, {"version": _LONG})
inbox = _table(
    "inbox",
    {"id": _LONG().with_variant(_INT, "sqlite")},
    {"generation": _INT, "home": _INT, "kind": sa.Text, "data": sa.LargeBinary},
    sqlite_autoincrement=True,
)
work = _table(
    "work",
    {"generation": _INT, "key": _KEY_TEXT},
    {"status": _KEY_TEXT, "log_offset": _LONG, "due": _LONG, "data": sa.Text}
    | dict.fromkeys(("epoch", "partition", "priority", "attempts"), _INT),
    {"timer": sa.Text, "error": sa.Text},
)
sa.Index("clickstream_work_due", work.c.generation, work.c.status, work.c.due)
user_state = _table("user_state", {"generation": _INT, "user_key": _KEY_TEXT}, {"partition": _INT, "data": sa.Text})
begun = _table("begun", _PARTITION, {"epoch": _INT, "end_offset": _LONG, "marked": sa.Text})
