"""How far a change to some events reaches: which days to count again, and which hours to read for that.

Hours are UTC hours since 1970. A *chain* is the runs of one id, as their user or their browser, that follow on from
each other. Every session lies within one, and so does all state that speaks of it.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ...analytics.queries.engine import Connection
from ...common.times import DAY, HOUR, MILLISECOND, bucket_end, bucket_start
from ...consumers.metrics.definition import Definition
from ...consumers.state.hours import StateDays
from ...consumers.tables import views

_HOURS_A_DAY = DAY // HOUR


class Extent(NamedTuple):
    days: set[int]
    """The start of each day whose counters are replaced."""
    left_days: set[int]
    """Likewise of those that would be, if the archive had them whole."""
    state: StateDays
    read: set[int]
    """The hours whose events decide all that."""


def find_extent(
    connection: Connection, records: str, definition: Definition, touched: Collection[int], whole_from: int | None
) -> Extent:
    """`records` is a condition for those that the numbers count. The events of the `touched` hours have changed."""
    chains, zone = _Chains(connection, records, definition), definition.zone
    while True:
        changed = chains.reach(_widened(touched, 1))  # An event can have a duplicate in the next hour.
        days = _days_of(changed, zone)
        left = {day for day in days if whole_from is not None and day < whole_from}
        state = StateDays.of(changed & _hours_of(days - left, zone), days - left)
        # A zone's hour can end in the next UTC hour, and a UTC day can hold the start of two of the zone's.
        exact = _widened(_in_utc_days(state.of_hours), 1)
        near = _days_of(_in_utc_days(state.of_days), zone)
        exact |= _hours_of((day for day in near if max(day // DAY, 0) in state.of_days), zone)
        read = _widened(chains.reach(exact), -(-definition.lead_in // HOUR))
        if not chains.look_at(read):
            return Extent(days - left, left, state, read)


def in_hours(hours: Collection[int]) -> str:
    """A condition for the archive's records of these hours, under which only their days' files are opened."""
    days = [f"DATE '1970-01-01' + {day}" for day in sorted({hour // _HOURS_A_DAY for hour in hours})]
    of_hours = f"epoch_ms(timestamp) // {HOUR} IN ({', '.join(map(str, hours))})"
    return f"(day BETWEEN {days[0]} AND {days[-1]} AND day IN ({', '.join(days)}) AND {of_hours})"


class _Chains:
    """Those of the UTC days looked at so far. Duplicates are left in, which can only make one longer."""

    def __init__(self, connection: Connection, records: str, definition: Definition) -> None:
        self._connection, self._records, self._definition = connection, records, definition
        self._days: set[int] = set()
        self._looks = 0
        self._found: list[tuple[int, int, int, int]] = []
        connection.execute("CREATE TABLE slots (site TEXT, user_id TEXT, browser TEXT, began BIGINT, ended BIGINT)")

    def reach(self, hours: set[int]) -> set[int]:
        """With the hours of the chains near them, and of those near these.

        The second step is for links that cannot be seen: a sign-in that was removed, or lies in a day not looked at.
        """
        for _ in range(2):
            near = [chain for chain in self._found if not hours.isdisjoint(range(chain[0], chain[3] + 1))]
            hours = hours.union(*(range(first, last + 1) for _, first, last, _ in near))
        return hours

    def look_at(self, hours: set[int]) -> bool:
        """Whether any of them was new. An aggregate has no sessions, and so nothing to look for."""
        new = {hour // _HOURS_A_DAY for hour in hours} - self._days
        if not new or self._definition.code:
            return False
        # A run that goes on for weeks is followed in strides that double.
        new = _widened(new, 2 ** max(self._looks - 2, 0) - 1) - self._days
        self._days, self._looks = self._days | new, self._looks + 1
        source = f"(FROM records WHERE {self._records} AND {in_hours(_in_utc_days(new))})"
        counted = views.without_bots(f"({views.without_excluded(source, self._definition)})", self._definition)
        self._connection.execute(f"""
            INSERT INTO slots SELECT site, user_id, anonymous_id, epoch_ms(min(timestamp)), epoch_ms(max(timestamp))
            FROM ({counted}) GROUP BY site, user_id, anonymous_id, {views.slot("timestamp", self._definition)}""")
        gap = self._definition.session_gap // MILLISECOND
        self._found = self._connection.sql(f"""
            WITH runs AS (
                SELECT site, unnest(list_distinct(list_append(list(browser), user_id))) AS id,
                    min(began) AS began, max(ended) AS ended
                FROM ({_numbered("slots", "user_id", gap)}) GROUP BY site, user_id, number
            )
            SELECT DISTINCT (min(began) - {gap}) // {HOUR}, min(began) // {HOUR},
                max(ended) // {HOUR}, (max(ended) + {gap}) // {HOUR}
            FROM ({_numbered("runs", "id", gap)}) GROUP BY site, id, number""").fetchall()
        return True


def _numbered(intervals: str, key: str, gap: int) -> str:
    """Those of one site and key that follow on from each other get the same `number`."""
    in_order = f"PARTITION BY site, {key} ORDER BY began"
    earlier = f"max(ended) OVER ({in_order} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    return f"""
        SELECT *, count(*) FILTER (is_apart) OVER ({in_order}) AS number
        FROM (SELECT *, began > {earlier} + {gap} AS is_apart FROM {intervals})"""


def _widened(numbers: Iterable[int], by: int) -> set[int]:
    return {near for number in numbers for near in range(max(number - by, 0), number + by + 1)}


def _in_utc_days(days: Iterable[int]) -> set[int]:
    return {day * _HOURS_A_DAY + hour for day in days for hour in range(_HOURS_A_DAY)}


def _days_of(hours: Iterable[int], zone: ZoneInfo) -> set[int]:
    return {bucket_start(hour * HOUR + within, "day", zone) for hour in hours for within in (0, HOUR - 1)}


def _hours_of(days: Iterable[int], zone: ZoneInfo) -> set[int]:
    return {hour for day in days for hour in range(max(day // HOUR, 0), -(-bucket_end(day, "day", zone) // HOUR))}
