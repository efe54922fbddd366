"""The lines of an event's `properties.products`, in the shape of Segment's e-commerce events."""

from ...common.times import DAY
from ...consumers.tables.views import during, hashed, label, without_bots
from ...schemas.values import NONE
from .scope import Scope

NAME = "product"

_MAY_LIST = """contains(properties, '"products"')"""
_IDS = ("name", "sku", "product_id", "id")
_SHAPE = "{" + ", ".join(f'"{name}": "VARCHAR"' for name in (*_IDS, "price", "quantity")) + "}"
_LISTED = f"""try(json_transform(properties, '{{"products": [{_SHAPE}]}}').products)"""
_NAME = label("coalesce(" + ", ".join(f"nullif(line.{name}, '')" for name in _IDS) + ")")
_IS_REFUND_BY_ID = "revenue < 0 AND nullif(line.name, '') IS NULL"
_REFUND_KEY = f"hash(epoch_ms(timestamp), {hashed('site', *(f'line.{name}' for name in _IDS))})"
_REFUNDED_WITHIN = 90 * DAY


def name_refunds(scope: Scope) -> None:
    """A refund often gives only a product's id. `with_lines` takes its name from the last order before with that id."""
    run, start = scope.connection.execute, scope.span.start
    ids = ", ".join(f"{{field: '{name}', id: nullif(line.{name}, '')}}" for name in _IDS[1:])

    def each_id(events: str, condition: str) -> str:
        return f"""(
            SELECT site, epoch_ms(timestamp) AS time, revenue, line, {_REFUND_KEY} AS key, {_NAME} AS name,
                unnest([{ids}], recursive := true)
            FROM (SELECT site, timestamp, revenue, unnest({_LISTED}) AS line FROM {events} WHERE {condition}))"""

    run(f"CREATE TABLE refunded AS FROM {each_id(scope.counted, 'revenue < 0')} WHERE {_IS_REFUND_BY_ID}")
    near = during("timestamp", start and start - _REFUNDED_WITHIN, scope.span.end) if scope.has("refunded") else "false"
    orders = each_id(f"({without_bots('kept', scope.definition)})", f"revenue > 0 AND {near}")
    run(f"""SET VARIABLE refunded = (
        SELECT map_from_entries(list((key, name))) FROM (
            SELECT r.key, arg_max(o.name, (o.time, o.name)) AS name
            FROM refunded r ASOF JOIN (
                SELECT site, field, id, time, max(name) AS name FROM {orders} WHERE name <> id GROUP BY ALL
            ) o USING (site, field, id, time)
            WHERE r.time - o.time <= {_REFUNDED_WITHIN} GROUP BY r.key))""")


def listing(events: str) -> str:
    """A relation: those of the events that may have lines, which are few."""
    return f"(FROM {events} WHERE {_MAY_LIST} OR revenue <> 0)"


def with_lines(events: str) -> str:
    """A relation: each event with `products`, a list of `name`, `units` and `amount`.

    Only an event with revenue sells anything, as a cart and a checkout list the same products. An order that lists
    none has one line with no name.
    """
    name = f"coalesce(CASE WHEN {_IS_REFUND_BY_ID} THEN getvariable('refunded')[{_REFUND_KEY}] END, {_NAME})"
    quantity = "coalesce(try_cast(line.quantity AS DECIMAL(15, 4)), 1)"
    price = "coalesce(try_cast(line.price AS DECIMAL(18, 4))::DECIMAL(22, 4), 0)"
    return f"""(
        SELECT * EXCLUDE (lines), CASE
            WHEN len(lines) > 0 THEN list_transform(lines, lambda line: {{
                name: {name},
                units: if(revenue IS NULL, 0, {_signed(quantity)}),
                amount: if(amount = 0, 0, {_signed(f"{price} * {quantity}")})
            }})
            WHEN revenue <> 0 THEN [{{name: '{NONE}', units: 0, amount: amount}}]
            ELSE []
        END AS products
        FROM (SELECT *, CASE WHEN {_MAY_LIST} THEN {_LISTED} END AS lines FROM {events}))"""


def total(lines: str, measure: str) -> str:
    return f"coalesce(list_sum(list_transform({lines}, lambda line: line.{measure})), 0)"


def names(lines: str) -> str:
    return f"list_distinct(list_transform({lines}, lambda line: line.name))"


def _signed(number: str) -> str:
    """A refund gives back, however its lines are signed."""
    return f"if(revenue < 0, -abs({number}), {number})"
