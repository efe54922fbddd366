"""The events that filters choose, summed for each session and row. `explore` counts these, and `people` lists them."""

from . import products
from .filters import Selection
from .scope import Scope, within


def find_matches(scope: Scope, chosen: Selection, for_goals: bool, slot: int | None = None) -> tuple[str, str]:
    """Two relations: for the totals, where `value` is NULL, and for the rows. With a `slot`, the first has times."""

    def create(name: str, source: str, value: str | None, lines: str | None, slot: int | None) -> None:
        """Summed by session first, which leaves the distinct counts far fewer rows."""
        times = f"epoch_ms(e.timestamp) // {slot} * {slot} AS time, epoch_ms(e.session_started_at) AS began,"
        amount, units = (products.total(lines, each) for each in ("amount", "units")) if lines else ("e.amount", None)
        scope.connection.execute(f"""CREATE OR REPLACE TABLE {name} AS
            SELECT e.person_key AS person, e.session_id AS session, {value or "NULL::VARCHAR"} AS value,
                {within("e.session_started_at", scope.span)} AS has_begun, {times if slot else ""}
                {"min(e.timestamp) AS first_at," if for_goals else ""}
                count(CASE WHEN e.event_type = 'page_view' THEN 1 END) AS page_views,
                count(*) AS events, sum({amount}) AS revenue {f", sum({units}) AS units" if units else ""}
            FROM {source} WHERE {chosen.condition} GROUP BY ALL""")

    value = None if chosen.is_by_product else chosen.value
    create("matches", chosen.source(scope), value, chosen.lines, slot)
    if chosen.is_by_product:
        lines = chosen.lines or "e.products"
        each = (
            f"{chosen.source(scope, products.listing(scope.counted))}, unnest({products.names(lines)}) AS t (product)"
        )
        create("sold", each, "product", f"list_filter({lines}, lambda line: line.name = product)", None)
    return "(SELECT * REPLACE (NULL::VARCHAR AS value) FROM matches)", "sold" if chosen.is_by_product else "matches"


def is_by_session(chosen: Selection) -> bool:
    return chosen.by is not None and chosen.by.of == "session"
