"""The SQL of docs/tables.md, on a real Spark."""

import re
from itertools import permutations
from random import Random

import pytest

from clickstream.admin import build_tables
from clickstream.analytics import explore, funnel, retention
from support import ROOT
from support.archive import write_archive
from support.oracle import HOUR
from support.people import START, traffic
from support.spark import run_on_spark

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/tables.md").read_text()
STEPS = ["/pricing", "signup", "purchase"]


def in_the_pages_words(event):
    url = event["url"] and event["url"].replace("/a?", "/pricing?")
    return event | {"url": url, "event_type": event["event_type"].replace("click", "signup")}


def edge_cases(start):
    """Steps at one instant in each order, at the window's end and just past it, and on a second attempt."""
    visits = {f"tied-{n}": [(step, 0) for step in order] for n, order in enumerate(permutations(STEPS))}
    visits["tied-again"] = [(step, 0) for step in STEPS]
    for late in (0, 1):
        visits[f"slow-signup-{late}"] = zip(STEPS, (0, 24 * HOUR + late, 24 * HOUR + late), strict=True)
        visits[f"slow-purchase-{late}"] = zip(STEPS, (0, HOUR, 24 * HOUR + late), strict=True)
    visits["second-attempt"] = zip(["/pricing", *STEPS], (0, 20 * HOUR, 21 * HOUR, 30 * HOUR), strict=True)
    visits[f"cookieless-2025-10-06-{'0' * 20}"] = [("/pricing", 0)]
    visits["loyal"] = [("/pricing", weeks * 7 * 24 * HOUR) for weeks in (0, 8, 9)]
    return [
        {"event_id": f"e{n}", "user_id": user, "timestamp": start + after}
        | {"url" if step.startswith("/") else "event_type": step}
        for user, steps in visits.items()
        for n, (step, after) in enumerate(steps)
    ]


def test_the_documented_sql_gives_our_answers_on_spark(offline, tmp_path):
    settings = offline.replace(timezone="Europe/Berlin")
    mondays = (5, 12, 26)  # Their visits begin as early as Sunday 23:00 UTC, which is Monday in Berlin.
    log = [*map(in_the_pages_words, traffic(Random(7), 300, mondays)), *edge_cases(START + 5 * 24 * HOUR)]
    # In two builds, so that Spark also meets files that have been replaced.
    for part in (log[:500], log[500:]):
        write_archive(settings, part)
        tables = build_tables(settings)

    script = "".join(re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)).replace("'UTC'", f"'{settings.timezone}'")
    for table in tables:
        script = script.replace(f"/data/archive/_tables/{table['name']}", table["url"])
    every_column = [f"SELECT * FROM {table['name']}" for table in tables]
    package, options = re.search(r"--packages (\S+)", PAGE)[1], dict(re.findall(r"--conf (\S+)=(\S+)", PAGE))
    answers = run_on_spark(tmp_path, package, options, [*script.split(";")[:-1], *every_column])
    (steps,), channels, cohorts, *rows = answers[-6:]

    assert list(map(len, rows)) == [table["rows"] for table in tables]
    assert list(steps.values()) == [step["users"] for step in funnel(settings, STEPS)["steps"]]
    assert steps["pricing"] > steps["signup"] > steps["purchase"] > 0
    assert len(channels) > 3
    breakdown = [{"value": row.pop("channel")} | row | {"revenue": float(row["revenue"])} for row in channels]
    assert breakdown == explore(settings, by="channel")["breakdown"]
    assert len(cohorts) > 5
    assert cohorts == [
        {"cohort": cohort["start"][:10], "period": period["period"], "users": period["users"]}
        for cohort in retention(settings, every="week", periods=8)["cohorts"]
        for period in cohort["periods"]
        if period["users"]
    ]
