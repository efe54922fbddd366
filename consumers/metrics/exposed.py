"""What the metrics worker has counted, by site and event type, for Prometheus.

Senders choose both names, so only so many get a series of their own. The rest are added up under `(other)`.
"""

from collections.abc import Hashable
from operator import add

import polars as pl

from ...common.settings import Settings
from ...schemas import values
from ...schemas.plan.violations import OTHER
from ...schemas.rules import DEFAULTS
from ..runtime import instruments

MAX_SITES = 50
MAX_TYPES = 200
"""Over all sites, and besides those that each site has."""

_PURCHASE = "purchase"
_TYPES_OF_EACH_SITE = (DEFAULTS["event_type"], _PURCHASE, "refund", OTHER)
# Each with its unit in a tally.
_BY_TYPE = {instruments.COUNTED_EVENTS: 1} | dict.fromkeys(
    (instruments.REVENUE, instruments.REFUNDS), values.REVENUE_UNIT
)


def tally(events: pl.DataFrame, measured: pl.DataFrame) -> pl.DataFrame:
    """A batch's sums, in the order in which their names get a series. Refunds are apart, as a counter cannot fall."""
    revenue = pl.col("summed").cast(pl.Float64)
    amount = pl.col("revenue").fill_null(0)
    is_sale = (amount > 0) | ((amount == 0) & (pl.col("event_type") == _PURCHASE))
    rows = events.lazy().select(
        "site",
        "event_type",
        summed=measured["revenue"],
        # An import is of the past, and says nothing of whether people can buy now.
        purchases=is_sale & (pl.col("origin") != "import"),
    )
    sums = rows.group_by("site", "event_type").agg(
        events=pl.len(),
        revenue=revenue.clip(lower_bound=0).sum(),
        refunds=(-revenue).clip(lower_bound=0).sum(),
        purchases=pl.col("purchases").sum(),
    )
    return sums.sort("events", descending=True).collect()


class _Places:
    """The first `most` names get one. As many more are kept for names that come with a purchase or with money."""

    def __init__(self, most: int) -> None:
        self._most, self._taken = most, set[Hashable]()

    def admit(self, name: Hashable, has_money: bool) -> bool:
        if len(self._taken) < self._most * (2 if has_money else 1):
            self._taken.add(name)
        return name in self._taken


class Exposed:
    def __init__(self, settings: Settings, group: str) -> None:
        self._group = group
        self._sites, self._types = _Places(MAX_SITES), _Places(MAX_TYPES)
        self._own_sites = {DEFAULTS["site"], *(values.label(source.site) for source in settings.collector.sources)}
        self._started: set[str] = set()
        for site in self._own_sites:
            self._start_at_zero(site)

    def add(self, sums: pl.DataFrame) -> None:
        """Give it a `tally` once that batch has committed."""
        added: dict[tuple[str, str], list[float]] = {}
        for site, event_type, *amounts in sums.iter_rows():
            labels = self._labels(values.label(site), values.label(event_type), any(amounts[1:]))
            added[labels] = list(map(add, added[labels], amounts)) if labels in added else amounts
        for (site, event_type), (*amounts, purchases) in added.items():
            self._start_at_zero(site)
            instruments.PURCHASES.labels(self._group, site).inc(purchases)
            for (metric, unit), amount in zip(_BY_TYPE.items(), amounts, strict=True):
                metric.labels(self._group, site, event_type).inc(amount / unit)

    def _labels(self, site: str, event_type: str, has_money: bool) -> tuple[str, str]:
        if site not in self._own_sites and not self._sites.admit(site, has_money):
            site = OTHER
        if event_type not in _TYPES_OF_EACH_SITE and not self._types.admit((site, event_type), has_money):
            event_type = OTHER
        return site, event_type

    def _start_at_zero(self, site: str) -> None:
        """Prometheus sees no increase in a series' first value, so these are there before a site's first purchase."""
        if site not in self._started:
            self._started.add(site)
            instruments.PURCHASES.labels(self._group, site)
            for event_type in _TYPES_OF_EACH_SITE:
                for metric in _BY_TYPE:
                    metric.labels(self._group, site, event_type)
