"""The Explore view's answers, from the archive. A request only ever chooses values for the queries' own SQL."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from starlette.datastructures import QueryParams

from ...common.process import Progress
from ...common.settings import Settings
from ...common.times import Grain, now_ms, to_ms
from ..queries.explore import explore
from ..queries.funnel import funnel
from ..queries.journey import journey
from ..queries.paths import paths
from ..queries.people import people
from ..queries.retention import retention
from ..queries.values import values
from .arguments import arguments_for, choice
from .periods import dense, period


class Explore:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def questions(self) -> dict[str, Callable[[QueryParams, Progress], Any]]:
        """By their paths under /api/."""
        return {"users": self._users} | {
            each.__name__: partial(self._ask, each) for each in (funnel, retention, journey, paths, people, values)
        }

    def _users(self, query: QueryParams, progress: Progress) -> dict[str, Any]:
        span, is_open = period(query, self._settings.zone, now_ms()), _is_open(query)
        grains: list[Grain] = ["day"] if is_open else span.grains()
        every: Grain = choice(query, "every", grains, "day" if is_open else span.usual_grain())
        report = self._ask(explore, query, progress, every=every)
        if is_open and report["series"]:
            span = span._replace(start=to_ms(datetime.fromisoformat(report["series"][0]["start"])))
        return report | dense(report, span, every, now_ms()) | {"by": query.get("by") or None}

    def _ask(
        self, function: Callable[..., Any], query: QueryParams, progress: Progress, **settled: Any
    ) -> dict[str, Any]:
        times = period(query, self._settings.zone, now_ms()).times | ({"start": None} if _is_open(query) else {})
        arguments = arguments_for(function, query, **times, **settled)
        return function(self._settings, timeout=self._settings.dashboard.query_timeout, progress=progress, **arguments)


def _is_open(query: QueryParams) -> bool:
    """Whether the range begins with the archive."""
    return not query.get("from") and bool(query.get("to") or query.get("period") == "all")
