"""One question, asked several times in one process. It prints the answer, and each time's wall and CPU seconds."""

import json
import sys
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from clickstream import analytics
from clickstream.common import Settings, load_settings

MEASURES = ("users", "sessions", "page_views", "events", "revenue")
_ONE_DAY = {"start": datetime(2026, 1, 15), "end": datetime(2026, 1, 16)}
_SECOND_HALF = {"start": datetime(2026, 1, 16), "end": datetime(2026, 1, 31)}
_STEPS = ["/", "cart.add", "purchase"]


def funnel(settings: Settings, **span: Any) -> list[int]:
    return [step["users"] for step in analytics.funnel(settings, _STEPS, **span)["steps"]]


def breakdown(settings: Settings, **span: Any) -> dict[str, list[int]]:
    """Revenue is in cents. The totals have no name."""
    report = analytics.explore(settings, by="channel", **span)
    return {
        row["value"]: [round(row[name] * 100) if name == "revenue" else row[name] for name in MEASURES]
        for row in [report["totals"] | {"value": ""}, *report["breakdown"]]
    }


def retention(settings: Settings, **steps: Any) -> list[tuple[str, int, int]]:
    return [
        (cohort["start"][:10], period["period"], period["users"])
        for cohort in analytics.retention(settings, **steps)["cohorts"]
        for period in cohort["periods"]
        if period["users"]
    ]


def rows(settings: Settings, by: str, **asked: Any) -> dict[str, int]:
    return {row["value"]: row["users"] for row in analytics.explore(settings, by=by, **asked)["breakdown"]}


A_SHOPS: dict[str, Callable[..., object]] = {
    "a goal by channel": partial(rows, by="channel", goal="purchase"),
    "a goal by A/B property": partial(rows, by="properties.variant", goal="purchase"),
    "a goal by campaign, compared": partial(rows, by="utm_campaign", goal="purchase", compare=True, **_SECOND_HALF),
    "products": partial(rows, by="product"),
    "first touch": partial(rows, by="first.channel"),
    "last touch": partial(rows, by="last.channel"),
    "a trait": partial(rows, by="traits.plan"),
    "new and returning": partial(rows, by="visitor"),
    "paths from the cart": lambda settings: analytics.paths(settings, "cart.add")["paths"],
    "paths from a wildcard": lambda settings: analytics.paths(settings, "/products/*")["paths"],
    "people of a country": lambda settings: analytics.people(settings, filters=["country=DE"])["people"],
    "a funnel's drop-outs": lambda settings: analytics.funnel(settings, _STEPS, dropped=1)["people"],
    "retention of buyers": partial(retention, start_step="purchase", return_step="purchase"),
}
QUESTIONS: dict[str, Callable[..., object]] = A_SHOPS | {
    "funnel": funnel,
    "breakdown": breakdown,
    "retention": retention,
    "journey": lambda settings, user: analytics.journey(settings, user)["sessions"],
    "one day's funnel": lambda settings: funnel(settings, **_ONE_DAY),
    "one day's breakdown": lambda settings: breakdown(settings, **_ONE_DAY),
}


def main(question: str, runs: str, *arguments: str) -> None:
    settings = load_settings()
    for _ in range(int(runs)):
        wall, cpu = time.perf_counter(), time.process_time()
        answer = QUESTIONS[question](settings, *arguments)
        print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu, answer]))


if __name__ == "__main__":
    main(*sys.argv[1:])
