"""Which stored sessions new events, or the loss of a day, may change.

A session has two ids, its user and its browser. It can only merge with, take from or give to another that shares an id
and lies within `session_gap`. Following such links until no more are found gives a set that can be worked out alone.
"""

from collections.abc import Collection, Sequence
from itertools import count

from ...common.times import DAY, MILLISECOND
from . import columns, views
from .ledger import Part
from .reading import Reader, between, midnight

# The times of each id that the last round has added to. A browser's are those of its users too, as only one
# event of a run may name it.
_REACH = """
    WITH spans AS (
        SELECT id, min(first) AS first, max(last) AS last FROM (
            SELECT user_key AS id, first, last, round FROM links
            UNION ALL SELECT browser_key, first, last, round FROM links WHERE browser_key IS NOT NULL
        ) GROUP BY id HAVING max(round) = {}
    )
    FROM spans UNION ALL
    SELECT browser_key, min(s.first), max(s.last) FROM links JOIN spans s ON id = user_key
    WHERE browser_key IS NOT NULL GROUP BY browser_key"""
_OF_SESSIONS = "session_id, user_key, browser_key, epoch_ms(started_at) AS first, epoch_ms(ended_at) AS last"
_PLAIN_ROUNDS = 8


def find_touched(
    reader: Reader, new: str, sessions: Sequence[Part], events: Sequence[Part], voided: Collection[str], ours: str
) -> bool:
    """Make `touched`, with each one's `session_id`, `first` and `last`. Returns whether there are any."""
    run, gap = reader.connection.execute, reader.definition.session_gap // MILLISECOND
    run("""CREATE OR REPLACE TABLE links (
        session_id BIGINT, user_key BIGINT, browser_key BIGINT, first BIGINT, last BIGINT, round INTEGER)""")
    reader.create("touched", "SELECT session_id, first, last FROM links WHERE session_id IS NOT NULL")
    if not sessions:
        return False

    def link_events(source: str) -> None:
        run(f"""INSERT INTO links SELECT NULL, {views.key("site", "user_id")},
            if(anonymous_id <> user_id, {views.key("site", "anonymous_id")}, NULL),
            epoch_ms(min(timestamp)), epoch_ms(max(timestamp)), 0 FROM {source}
            GROUP BY 2, 3, epoch_ms(timestamp) // {DAY}""")

    def stored(parts: Sequence[Part]) -> str:
        return f"""(FROM (SELECT {_OF_SESSIONS} FROM {reader.parts(parts)} WHERE {ours})
            ANTI JOIN touched USING (session_id))"""

    link_events(new)
    for start in map(midnight, voided):
        if cut := between(sessions, start, start + DAY):
            run(f"INSERT INTO links SELECT *, 0 FROM {stored(cut)} WHERE last >= {start} AND first < {start + DAY}")
    # A run that is cut may get another browser.
    if voided and (rest := reader.near(events, "touched", "first", "last")):
        link_events(f"{columns.from_stored(reader.parts(rest))} SEMI JOIN touched USING (session_id)")
    for round in count():
        # Too many is no harm, and one anonymous id for everyone would otherwise take a round for each `session_gap`.
        margin = gap * 4 ** min(max(round - _PLAIN_ROUNDS, 0), 12)
        reader.create("reach", _REACH.format(round), is_table=True)
        if not (near := reader.near(sessions, "reach", "first", "last", margin)):
            break
        by_id = f"(SELECT *, unnest([user_key, browser_key]) AS id FROM {stored(near)})"
        [(found,)] = reader.fetch(f"""INSERT INTO links SELECT DISTINCT s.* EXCLUDE (id), {round + 1} FROM {by_id} s
            JOIN reach r ON r.id = s.id AND s.last >= r.first - {margin} AND s.first <= r.last + {margin}""")
        if not found:
            break
    return bool(reader.count("touched"))
