"""The lines of an event's `properties.products`, in the shape of Segment's e-commerce events."""

from ...consumers.tables.views import label

NAME = "product"

_MAY_LIST = """contains(properties, '"products"')"""
_IDS = ("name", "sku", "product_id", "id")
_SHAPE = "{" + ", ".join(f'"{name}": "VARCHAR"' for name in (*_IDS, "price", "quantity")) + "}"


def listing(events: str) -> str:
    """A relation: those of the events that may have lines, which are few."""
    return f"(FROM {events} WHERE {_MAY_LIST} OR revenue <> 0)"


def with_lines(events: str) -> str:
    """A relation: each event with `products`, a list of `name`, `units` and `amount`.

    Only an event with revenue sells anything, as a cart and a checkout list the same products. An order that lists
    none has one line with no name.
    """
    listed = f"""try(json_transform(properties, '{{"products": [{_SHAPE}]}}').products)"""
    name = label("coalesce(" + ", ".join(f"nullif(line.{name}, '')" for name in _IDS) + ")")
    quantity = "coalesce(try_cast(line.quantity AS DECIMAL(15, 4)), 1)"
    price = "coalesce(try_cast(line.price AS DECIMAL(18, 4))::DECIMAL(22, 4), 0)"
    return f"""(
        SELECT * EXCLUDE (lines), CASE
            WHEN len(lines) > 0 THEN list_transform(lines, lambda line: {{
                name: {name},
                units: if(revenue IS NULL, 0, {_signed(quantity)}),
                amount: if(amount = 0, 0, {_signed(f"{price} * {quantity}")})
            }})
            WHEN revenue <> 0 THEN [{{name: '(none)', units: 0, amount: amount}}]
            ELSE []
        END AS products
        FROM (SELECT *, CASE WHEN {_MAY_LIST} THEN {listed} END AS lines FROM {events}))"""


def total(lines: str, measure: str) -> str:
    return f"coalesce(list_sum(list_transform({lines}, lambda line: line.{measure})), 0)"


def names(lines: str) -> str:
    return f"list_distinct(list_transform({lines}, lambda line: line.name))"


def _signed(number: str) -> str:
    """A refund gives back, however its lines are signed."""
    return f"if(revenue < 0, -abs({number}), {number})"
