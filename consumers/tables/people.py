"""The table `people`, from the clean events and sessions."""

from collections.abc import Iterable, Iterator

from ...schemas.values import NONE
from . import columns
from .parts import MOST_ROWS
from .reading import Reader
from .views import PLACE

_FIRST = {name: f"first_{name}" for name in columns.OF_SESSION.values() if name not in ("session_id", "started_at")}


def first_sessions(sessions: str, columns: Iterable[str]) -> str:
    """A query for these columns of each `person_key`'s earliest session with a page view."""
    order = "(epoch_ms(started_at)::HUGEINT << 79) | (partition::HUGEINT << 63) | session_id"
    picks = ", ".join(f'arg_min("{name}", place) AS "{name}"' for name in columns)
    viewed = f"(SELECT *, {order} AS place FROM {sessions} WHERE page_views > 0)"
    return f"SELECT person_key, {picks} FROM {viewed} GROUP BY person_key"


def last_traits(events: str) -> str:
    """A query for each `person_key` and trait's `name`, with its `value` in JSON as it was last identified."""
    return f"""
        SELECT person_key, trait.key AS name, arg_max(trait.value::VARCHAR, {PLACE}) AS value
        FROM (FROM {events} WHERE event_type = 'identify' AND try(json_type(properties)) = 'OBJECT') e,
            json_each(e.properties) trait
        GROUP BY ALL"""


def merged_traits(traits: str) -> str:
    """From `last_traits`, a query for each `person_key`'s `traits` as one object."""
    pairs = "list_sort(list(to_json(name) || ':' || value))"
    return f"SELECT person_key, '{{' || array_to_string({pairs}, ',') || '}}' AS traits FROM {traits} GROUP BY ALL"


def people(reader: Reader, events: str, sessions: str) -> Iterator[str]:
    """A query for each file."""
    reader.create(
        "their_ids",
        f"""SELECT person_key, site, person_id, user_id, min(timestamp) AS first_seen, max(timestamp) AS last_seen,
            count(*) AS events, sum(amount) AS revenue
        FROM {events} GROUP BY ALL""",
        is_table=True,
    )
    reader.create("traits", last_traits(events), is_table=True)
    firsts = ", ".join(f"""coalesce(s."{name}", '{NONE}') AS {column}""" for name, column in _FIRST.items())
    files = reader.count("their_ids") // MOST_ROWS + 1
    reader.create(
        "persons",
        f"""SELECT p.*, coalesce(n.sessions, 0) AS sessions, {firsts} FROM (
            SELECT person_key, site, person_id, min(first_seen) AS first_seen, max(last_seen) AS last_seen,
                sum(events)::BIGINT AS events, sum(revenue) AS revenue
            FROM their_ids GROUP BY ALL
        ) p LEFT JOIN (SELECT person_key, count(*) AS sessions FROM {sessions} GROUP BY ALL) n USING (person_key)
        LEFT JOIN ({first_sessions(sessions, _FIRST)}) s USING (person_key)""",
        is_table=True,
    )
    for file in range(files):
        ours = f"abs(person_key % {files}) = {file}"
        yield f"""
            SELECT site, person_id, ids, first_seen, last_seen, sessions, events, revenue, {", ".join(_FIRST.values())},
                coalesce(traits, '{{}}') AS traits, person_key
            FROM (FROM persons WHERE {ours})
            JOIN (
                SELECT person_key, list_sort(list(user_id)) AS ids FROM their_ids WHERE {ours} GROUP BY ALL
            ) USING (person_key)
            LEFT JOIN ({merged_traits(f"(FROM traits WHERE {ours})")}) USING (person_key)"""
