"""Who converts, among the people of each row."""

from .filters import Selection
from .scope import Scope

MEASURES = (
    *("converters", "conversion_rate", "conversion_low", "conversion_high"),
    *("orders", "goal_revenue", "revenue_per_user", "revenue_per_order"),
)
_Z = 1.959963984540054
"""Of the normal distribution, for 95 %."""


def find_goals(scope: Scope, chosen: Selection, step: str, condition: str) -> None:
    """Make the table `goals`, of the events that meet the step's condition. A step that was never seen is an error."""
    events = f"(FROM {scope.counted} e WHERE {chosen.kind_of(step)})"
    scope.connection.execute(f"""CREATE OR REPLACE TABLE goals AS
        SELECT e.person_key AS person, e.session_id AS session, e.timestamp, e.amount
        FROM {chosen.source(scope, events)} WHERE {condition}""")
    if not scope.has("goals"):
        chosen.check_step(scope, step)


def conversions(matches: str, in_sessions: bool) -> str:
    """A relation: each of `goals`, with the `value` of each row that it counts for.

    It counts from the person's first event in the row or, `in_sessions`, from their first in each of its sessions.
    """
    keys = "person, session" if in_sessions else "person"
    firsts = (
        f"SELECT {keys}, value, min(first_at) AS first_at FROM {matches} SEMI JOIN goals USING (person) GROUP BY ALL"
    )
    return f"(FROM goals JOIN ({firsts}) USING ({keys}) WHERE timestamp >= first_at)"


def sums(conversions: str) -> str:
    """A relation with a row for each `value`. An order is a goal event that brought money."""
    return f"""(
        SELECT value, count(DISTINCT person) AS converters, count(*) FILTER (amount > 0) AS orders,
            sum(amount) AS goal_revenue
        FROM {conversions} GROUP BY value)"""


def with_rates(rows: str) -> str:
    """A relation with all of `MEASURES`, from rows with `users` and what `sums` gives. The interval is Wilson's."""
    rate, users = "conversion_rate", "nullif(users, 0)"
    centre = f"(converters + {_Z**2 / 2}::DOUBLE) / ({users} + {_Z**2}::DOUBLE)"
    reach = f"{_Z}::DOUBLE * sqrt(users * {rate} * (1 - {rate}) + {_Z**2 / 4}::DOUBLE) / (users + {_Z**2}::DOUBLE)"
    return f"""(
        SELECT *, converters / {users} AS {rate},
            if(converters = 0, {rate}, {centre} - {reach}) AS conversion_low,
            if(converters = users, {rate}, {centre} + {reach}) AS conversion_high,
            goal_revenue / {users} AS revenue_per_user, goal_revenue / nullif(orders, 0) AS revenue_per_order
        FROM {rows})"""
