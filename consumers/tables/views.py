"""The definitions as SQL. It shares no code with the metrics worker, so each is a check on the other.

Each function takes the name of a relation with the archive's columns, or a query in brackets, and gives a query.
The text of the queries for sessions and duplicates is in the tables' basis: any edit has all tables built again.
"""

from collections.abc import Iterable

from ...common.times import DAY, MILLISECOND, to_ms
from ...schemas.cookieless import PREFIX as COOKIELESS
from ...schemas.dimensions import DERIVED_COLUMNS, OF_SESSION, Dimension
from ...schemas.values import NONE
from ...schemas.wire.addressing import PREFIX, address
from ..metrics.definition import PASSIVE_TYPES, Definition
from ..runtime.positions import OffsetRange

LOG_ORDER = 'epoch, partition, "offset"'

PLACE = """(epoch_ms(e.timestamp)::HUGEINT << 79) | ((e.epoch + 32768)::HUGEINT << 63)
    | ((e.partition::BIGINT << 48) | e."offset")"""
"""The time and then the position of the event `e`, as one number to compare. An epoch can be negative."""


def literal(text: str) -> str:
    """For settings and paths, as a view takes no parameters."""
    return "'" + text.replace("'", "''") + "'"


IS_INTERACTION = f"event_type NOT IN ({', '.join(map(literal, PASSIVE_TYPES))})"
"""A condition for the events that the visitor causes."""


def instant(ms: int) -> str:
    return f"make_timestamptz({ms * 1000})"


def during(column: str, start: int | None, end: int | None) -> str:
    """A condition for the times from `start` up to `end`."""
    tests = (f"{column} {test} {instant(at)}" for test, at in ((">=", start), ("<", end)) if at is not None)
    return " AND ".join(tests) or "true"


def overlapping(start: int | None, end: int | None) -> str:
    """A condition for the sessions that have an instant in that range."""
    return f"{during('ended_at', start, None)} AND {during('started_at', None, end)}"


def not_on(days: Iterable[str]) -> str:
    listed = ", ".join(f"DATE '{day}'" for day in sorted(days))
    return f"(day NOT IN ({listed}))" if listed else "true"


def union(*queries: object) -> str:
    """A relation with the rows of all. What is empty or None is passed over."""
    return f"({' UNION ALL BY NAME '.join(f'({query})' for query in queries if query)})"


def in_ranges(spans: Iterable[OffsetRange]) -> str:
    """A condition for the records in these ranges."""
    tests = [f'(epoch = {e} AND partition = {p} AND "offset" >= {a} AND "offset" < {b})' for e, p, a, b in spans]
    return f"({' OR '.join(tests) or 'false'})"


def label(text: str) -> str:
    """An expression as a dimension's value: never missing, and cut at 512 bytes."""
    cut = f"CASE WHEN strlen({text}) > 512 THEN decode(encode({text})[:512], 'ignore') ELSE nullif({text}, '') END"
    return f"coalesce({cut}, '{NONE}')"


def value_of(dimension: Dimension, row: str = "") -> str:
    """An expression for the value that a row of the archive has itself."""
    value = dimension.sql.format(f'{row}"{dimension.column}"')
    return value if dimension.column in DERIVED_COLUMNS else label(value)


def is_in_currency(definition: Definition) -> str:
    """A condition for the events whose revenue is summed."""
    return f"currency IS NULL OR upper(currency) = {literal(definition.currency)}"


def counted_revenue(definition: Definition) -> str:
    return f"coalesce(CASE WHEN {is_in_currency(definition)} THEN revenue END, 0)"


def without_excluded(source: str, definition: Definition, consumer: str = "metrics") -> str:
    """Also without what was redriven to another consumer. Queries see what the metrics see."""
    ours, kept = address(consumer), ["true"]
    is_ours = f"starts_with(source, {literal(ours)})"
    source = f"""(
        SELECT * REPLACE (if({is_ours}, nullif(source[{len(ours) + 1}:], ''), source) AS source) FROM {source}
        WHERE source IS NULL OR NOT starts_with(source, {literal(PREFIX)}) OR {is_ours})"""
    for rule in definition.exclude:
        given = rule.model_dump(exclude_none=True, exclude={"start", "end"})
        tests = [f'"{name}" IS NOT DISTINCT FROM {literal(value)}' for name, value in given.items()]
        for test, moment in ((">=", rule.start), ("<", rule.end)):
            if moment:
                tests.append(f"timestamp {test} {instant(to_ms(moment, definition.zone))}")
        kept.append(f"NOT ({' AND '.join(tests)})")
    return f"SELECT * FROM {source} WHERE {' AND '.join(kept)}"


def duplicates(source: str) -> str:
    """The `site`, `timestamp` and position of each duplicate. The source must reach two hours past those wanted.

    The hash only picks the few rows worth sorting. The ids themselves decide.
    """
    return f"""
        SELECT site, timestamp, {LOG_ORDER} FROM {source}
        WHERE hash(user_id, event_id) IN (
            SELECT hash(user_id, event_id) FROM {source} GROUP BY ALL HAVING count(*) > 1
        )
        QUALIFY (epoch, "offset") > min((epoch, "offset")) OVER (
            PARTITION BY site, partition, user_id, event_id
            ORDER BY epoch_ms(timestamp) // 3600000 RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING
        )"""


def without_duplicates(source: str, duplicates: str) -> str:
    return f"SELECT * FROM {source} ANTI JOIN {duplicates} USING ({LOG_ORDER})"


def without_bots(source: str, definition: Definition) -> str:
    return f"SELECT * FROM {source} WHERE {'true' if definition.count_bots else 'NOT is_bot'}"


def hashed(*texts: str) -> str:
    """An expression for a hash that can stand for these texts.

    DuckDB's own often gives one value to texts that differ only in every eighth byte, as ids like `shop-001-user002`
    do. So each is hashed a second time, moved along by four bytes.
    """
    return "hash(" + ", ".join(f"{text}, '....' || {text}" for text in texts) + ")"


def key(site: str, name: str) -> str:
    """An expression for an id as a 64-bit number, which is negative for a cookieless visitor's."""
    return f"xor(({hashed(site, name)} >> 1)::BIGINT, -starts_with({name}, {literal(COOKIELESS)})::BIGINT)"


def is_cookieless(key: str) -> str:
    return f"{key} < 0"


def pairs(source: str) -> str:
    """For each day, the users and anonymous ids that were seen together."""
    return f"""
        SELECT {key("site", "anonymous_id")} AS anonymous_key, * FROM (
            SELECT site, anonymous_id, user_id, day, min(timestamp) AS seen
            FROM {source} WHERE anonymous_id <> user_id GROUP BY ALL
        )"""


def owners(pairs: str) -> str:
    """For each anonymous id, the first user seen with it, as `person_id`."""
    return f"""
        SELECT anonymous_key, site, anonymous_id, user_id AS person_id, {key("site", "user_id")} AS person_key
        FROM {pairs} QUALIFY row_number() OVER (PARTITION BY anonymous_key ORDER BY seen, user_id) = 1"""


def with_keys(source: str, definition: Definition) -> str:
    """Each event as its own user's. Only one with no user of its own can change hands, so no two users are merged."""
    return f"""
        SELECT *, user_id AS person_id, {counted_revenue(definition)} AS amount, {key("site", "user_id")} AS person_key,
            if(user_id = anonymous_id, person_key, NULL) AS anonymous_key
        FROM {source}"""


def with_owners(source: str, owners: str) -> str:
    """A relation, in which the rows of these anonymous ids are their owners'."""
    return f"""(
        SELECT e.* REPLACE (
            coalesce(o.person_id, e.person_id) AS person_id, coalesce(o.person_key, e.person_key) AS person_key
        ) FROM {source} e LEFT JOIN {owners} o USING (anonymous_key))"""


def slot(time: str, definition: Definition) -> str:
    """An expression that cuts time into lengths of `session_gap`. A user's events in one are in one session."""
    return f"epoch_ms({time}) // {max(definition.session_gap // MILLISECOND, 1)}"


def session_columns(definition: Definition) -> str:
    """Those that people are shown."""
    measures = "started_at, ended_at, duration_seconds, events, page_views, is_bounce, revenue, person_id"
    return f"site, partition, user_id, {measures}, " + ", ".join(
        f'"{row.name}"' for row in definition.counted(*OF_SESSION)
    )


def sessions(source: str, definition: Definition, person: str = "person_id") -> str:
    """The sessions of the source's events, which are free of duplicates and bots. `person` names a column."""
    return f"{_with_sessions(source, definition, person)} SELECT {session_columns(definition)} FROM joined"


def session_slots(source: str, definition: Definition) -> str:
    """Each session, once for each `slot_partition`, `slot_user_id` and `slot` of its events, for them to join.

    One of those `is_first`. Its `session_id` is from its earliest run, so a sign-in leaves that as it is.
    """
    return f"""{_with_sessions(source, definition, "person_id")}
        SELECT s.* EXCLUDE (session, is_anonymous, its_browser), {key("site", "s.person_id")} AS person_key,
            {key("site", "s.user_id")} AS user_key, if(s.is_anonymous, user_key, NULL) AS anonymous_key,
            {key("site", "s.its_browser")} AS browser_key, p.partition AS slot_partition,
            p.user_id AS slot_user_id, p.slot, p.is_own AND epoch_ms(p.first_at) = p.began AS is_first
        FROM joined s JOIN parts p USING (site, session)"""


def _with_sessions(source: str, definition: Definition, person: str) -> str:
    """Each slot's events are summed first, so that only the sums are sorted. A user's slots make runs."""
    gap, dimensions = definition.session_gap // MILLISECOND, definition.counted(*OF_SESSION)
    picks = {
        "start": ("arg_min", "place", "first_at"),
        "entry": ("arg_min", "view", "entry_at"),
        "exit": ("arg_max", "view", "exit_at"),
    }
    of_slot, of_session = [], []
    for row in dimensions:
        pick, in_slot, time = picks[row.of]
        of_slot.append(f'{pick}({value_of(row)}, {in_slot}) AS "{row.name}"')
        # At equal times, the event of a run that was taken comes first.
        order = f"(epoch_ms({time})::HUGEINT << 32) | (is_own::BIGINT << 31) | partition"
        of_session.append(f"""coalesce({pick}("{row.name}", {order}), '{NONE}') AS "{row.name}\"""")
    by_user, user = "PARTITION BY site, partition, user_id ORDER BY first_at", "site, partition, user_id"
    run = f"hash({hashed('site', 'parts.user_id')}, parts.partition, began)"
    return f"""
        WITH slots AS (
            SELECT {user}, {slot("timestamp", definition)} AS slot, min(timestamp) AS first_at,
                max(timestamp) AS last_at, min(viewed_at) AS entry_at, max(viewed_at) AS exit_at,
                min((timestamp, anonymous_id)) FILTER (anonymous_id <> user_id) AS sign_in,
                arg_min({person}, place) AS person_id,
                arg_min(user_id IS NOT DISTINCT FROM anonymous_id, place) AS is_anonymous,
                count(*) AS events, count(viewed_at) AS page_views,
                count_if({IS_INTERACTION}) AS interactions,
                sum({counted_revenue(definition)}) AS revenue, {", ".join(of_slot)}
            FROM (
                SELECT *, {PLACE} AS place, if(event_type = 'page_view', place, NULL) AS view,
                    if(event_type = 'page_view', timestamp, NULL) AS viewed_at
                FROM {source} e
            )
            GROUP BY {user}, slot
        ), paused AS (
            SELECT *, epoch_ms(first_at) - epoch_ms(lag(last_at) OVER ({by_user})) AS pause FROM slots
        ), of_runs AS MATERIALIZED (
            SELECT *, max(if(pause <= {gap}, NULL, epoch_ms(first_at)))
                OVER ({by_user} ROWS UNBOUNDED PRECEDING) AS began
            FROM paused
        ), runs AS (
            SELECT {user}, began, epoch_ms(max(last_at)) AS ended, min(sign_in)[2] AS browser
            FROM of_runs GROUP BY {user}, began
        ), taken AS ({_taken("runs", gap)}
        ), parts AS (
            SELECT r.*, t.taker IS NULL AS is_own,
                coalesce(t.taker, {{partition: r.partition, user_id: r.user_id, began: r.began}}) AS session
            FROM of_runs r LEFT JOIN taken t USING ({user}, began)
        ), joined AS (
            SELECT site, session.partition AS partition, session.user_id AS user_id,
                min(first_at) AS started_at, max(last_at) AS ended_at,
                (epoch_ms(ended_at) - epoch_ms(started_at)) / 1000 AS duration_seconds, sum(events)::BIGINT AS events,
                sum(page_views)::BIGINT AS page_views, sum(interactions) <= 1 AS is_bounce, sum(revenue) AS revenue,
                arg_min(person_id, first_at) FILTER (is_own) AS person_id, {", ".join(of_session)}, session,
                arg_min(is_anonymous, first_at) FILTER (is_own) AS is_anonymous, min(sign_in)[2] AS its_browser,
                (min((began, is_own, {run}))[3] >> 1)::BIGINT AS session_id
            FROM parts GROUP BY site, session
        )"""


def _taken(runs: str, gap: int) -> str:
    """Each anonymous run that a signed-in one takes. They meet by day, or a browser's whole history would be paired."""
    return f"""
        SELECT a.site, a.partition, a.user_id, a.began, arg_min(
            {{partition: s.partition, user_id: s.user_id, began: s.began}},
            (s.began < a.began, abs(s.began - a.began), s.user_id, s.partition)
        ) AS taker
        FROM (
            SELECT *, unnest(generate_series(began // {DAY}, ended // {DAY})) AS day FROM {runs} WHERE browser IS NULL
        ) a JOIN (
            SELECT *, unnest(generate_series((began - {gap}) // {DAY}, (ended + {gap}) // {DAY})) AS day
            FROM {runs} WHERE browser IS NOT NULL
        ) s ON s.site = a.site AND s.browser = a.user_id AND s.day = a.day
            AND s.began <= a.ended + {gap} AND a.began <= s.ended + {gap}
        GROUP BY a.site, a.partition, a.user_id, a.began"""


def visitors(source: str, bucket: str) -> str:
    """A row for each `site`, `bucket` and visitor. One who is anonymous there and signs in there is only that user."""
    return f"""
        SELECT site, {bucket} AS bucket, user_id FROM {source}
        EXCEPT (
            SELECT site, {bucket}, user_id FROM {source} WHERE anonymous_id IS NULL OR anonymous_id = user_id
            INTERSECT SELECT site, {bucket}, anonymous_id FROM {source} WHERE anonymous_id <> user_id
        )"""
