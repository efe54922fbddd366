"""The values of a dimension, to suggest as someone types."""

from datetime import timedelta
from typing import Annotated, Any

from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.text import repair
from ...schemas.dimensions import countries
from ..parameters import Asked, End, Site, Start, declared
from ..ranges import Range
from . import hints
from .filters import Selection
from .names import OPEN_ENDED


@declared
def values(
    settings: Settings,
    name: Annotated[str, Asked("A dimension. Or properties or traits, for their names.")],
    *,
    search: Annotated[str, Asked("Text that a value must contain, in any case.")] = "",
    site: Site = None,
    start: Start = None,
    end: End = None,
    limit: Annotated[int, Asked("The most values.", most=1000)] = 20,
    timeout: timedelta | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """`values`, each a `value` with its `label`. Those with most events come first."""
    span, search = Range.between(start, end, settings.zone), search.strip()
    if name in OPEN_ENDED:
        needs = "people" if name == "traits" else "events"
        with Selection(()).open(settings, site, span, timeout, needs, progress=progress) as scope:
            return {"values": [{"value": key, "label": key} for key in hints.keys(scope, name, repair(search), limit)]}
    chosen = Selection([f"{name}~{search}"] if search else [], name)
    assert chosen.by
    with chosen.open(settings, site, span, timeout, progress=progress) as scope:
        counted = f"(SELECT value, count(*) AS events FROM {chosen.values(scope, chosen.by)} GROUP BY value)"
        test = " AND ".join(each.test("value") for each in chosen.filters) or "true"
        query = f"SELECT value FROM {counted} WHERE {test} ORDER BY events DESC, value LIMIT {limit}"
        found = [value for (value,) in scope.connection.execute(query).fetchall()]
    is_country = chosen.by.plain_name == "country"
    return {"values": [{"value": v, "label": (is_country and countries.name_of(v)) or v} for v in found]}
