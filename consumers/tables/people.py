"""The table `people`, from the clean events and sessions."""

from collections.abc import Iterator

from . import columns
from .parts import MOST_ROWS
from .reading import Reader
from .views import PLACE

_FIRST = {name: f"first_{name}" for name in columns.OF_SESSION.values() if name not in ("session_id", "started_at")}


def people(reader: Reader, events: str, sessions: str) -> Iterator[str]:
    """A query for each file. A first session is one with a page view, and a trait is as it was last identified."""
    reader.create(
        "their_ids",
        f"""SELECT person_key, site, person_id, user_id, min(timestamp) AS first_seen, max(timestamp) AS last_seen,
            count(*) AS events, sum(amount) AS revenue, min(viewed) AS viewed,
            arg_min(session_id, viewed) AS first_session
        FROM (SELECT *, if(event_type = 'page_view', {PLACE}, NULL) AS viewed FROM {events} e) GROUP BY ALL""",
        is_table=True,
    )
    reader.create(
        "traits",
        f"""SELECT person_key, trait.key AS name, arg_max(trait.value::VARCHAR, {PLACE}) AS value
        FROM (FROM {events} WHERE event_type = 'identify' AND try(json_type(properties)) = 'OBJECT') e,
            json_each(e.properties) trait
        GROUP BY ALL""",
        is_table=True,
    )
    firsts = ", ".join(f"""coalesce(s."{name}", '(none)') AS {column}""" for name, column in _FIRST.items())
    files = reader.count("their_ids") // MOST_ROWS + 1
    reader.create(
        "persons",
        f"""SELECT p.* EXCLUDE (first_session), coalesce(n.sessions, 0) AS sessions, {firsts} FROM (
            SELECT person_key, site, person_id, min(first_seen) AS first_seen, max(last_seen) AS last_seen,
                sum(events)::BIGINT AS events, sum(revenue) AS revenue, arg_min(first_session, viewed) AS first_session
            FROM their_ids GROUP BY ALL
        ) p LEFT JOIN (SELECT person_key, count(*) AS sessions FROM {sessions} GROUP BY ALL) n USING (person_key)
        LEFT JOIN {sessions} s ON s.session_id = p.first_session""",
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
            LEFT JOIN (
                SELECT person_key,
                    '{{' || array_to_string(list_sort(list(to_json(name) || ':' || value)), ',') || '}}' AS traits
                FROM traits WHERE {ours} GROUP BY ALL
            ) USING (person_key)"""
