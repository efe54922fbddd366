"""A funnel, a breakdown and retention beside ClickHouse, the other queries, and how they grow with the archive."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import history
import peers
import polars as pl
from deltalake import DeltaTable
from harness import HERE, NOISE, check, measure_command, target
from questions import A_SHOPS

from clickstream.common import Settings
from clickstream.common.times import from_ms
from clickstream.consumers.tables.status import list_tables

_MONTH = 10_000_000
_WHOLE = ("funnel", "breakdown", "retention")
_OF_A_DAY = ("one day's funnel", "one day's breakdown")


class Asked(NamedTuple):
    seconds: float
    peak_mib: float
    answer: Any


def ask(label: str, settings: Settings, program: Sequence[object], question: str, runs: int, *more: object) -> Asked:
    cost, lines = measure_command(settings, [*program, question, runs, *more])
    walls, cpus, answers = zip(*map(json.loads, lines), strict=True)
    check(answers, answers[:1] * runs)
    print(
        f"{question.capitalize()}, {label}: {statistics.median(walls):.2f} s ({min(walls):.2f} to {max(walls):.2f}), "
        f"{statistics.median(cpus):.2f} CPU s, peak {cost.peak_mib:,.0f} MiB",
        flush=True,
    )
    return Asked(statistics.median(walls), cost.peak_mib, answers[0])


def ours(python: object = sys.executable) -> list[object]:
    return [python, HERE / "questions.py"]


def load_clickhouse(source: Settings, settings: Settings) -> None:
    """From the table `events`, once the last hour is built too."""
    with tempfile.TemporaryDirectory(dir=settings.data_dir) as folder:
        history.built_copy(source, whole := Settings(data_dir=Path(folder)))
        (url,) = (table["url"] for table in list_tables(whole) if table["name"] == "events")
        subprocess.run(
            [*peers.clickhouse(), "load", settings.data_dir / "db", *DeltaTable(url).file_uris()], check=True
        )


def beside_clickhouse(settings: Settings, runs: int) -> dict[str, Asked]:
    loaded = history.kept(Path(f"{settings.data_dir}-clickhouse"), partial(load_clickhouse, settings))
    results = {}
    for question in _WHOLE:
        theirs = ask("ClickHouse", loaded, peers.clickhouse(), question, runs, loaded.data_dir / "db")
        results[question] = found = ask("clickstream", settings, ours(), question, runs)
        check(found.answer, theirs.answer)
        target("  Time against ClickHouse", found.seconds / theirs.seconds, at_most=5)
        target("  Peak memory", found.peak_mib / 1024, at_most=1, unit="GiB")
    return results


def against_the_funnel(settings: Settings, funnel: Asked, runs: int) -> None:
    for question in A_SHOPS:
        found = ask("clickstream", settings, ours(), question, runs)
        check(bool(found.answer), True)
        target("  Time against the funnel", found.seconds / funnel.seconds, at_most=2)


def journey(month: Settings, settings: Settings, runs: int, earlier_python: Path | None) -> None:
    """Of the first to buy in the second half of the month."""
    is_later = pl.col("timestamp") >= from_ms(history.START + history.LENGTH // 2)
    buyers = history.rows_of(month).filter(is_later, event_type="purchase")
    user = buyers.select(pl.col("user_id").sort_by("timestamp").first()).collect().item()
    found = ask("with the tables", settings, ours(), "journey", runs, user)
    check(bool(found.answer), True)
    for label, python in (("with no tables", sys.executable), ("by the earlier release", earlier_python)):
        if python:
            plain = ask(label, month, ours(python), "journey", runs, user)
            check(found.answer, plain.answer)
            target(f"  Time against that {label}", found.seconds / plain.seconds, at_most=0.33)


def of_copies(question: str, answer: Any, copies: int) -> Any:
    """The month's answer, for that many months which have no person in common."""
    if question == "funnel":
        return [users * copies for users in answer]
    if question == "breakdown":
        return {value: [measure * copies for measure in measures] for value, measures in answer.items()}
    return [
        [str(date.fromisoformat(cohort) - ago * history.APART), later, users]
        for ago in reversed(range(copies))
        for cohort, later, users in answer
    ]


def growth(small: dict[str, Asked], settings: Settings, copies: int, runs: int) -> None:
    for question in _WHOLE:
        found = ask(f"{copies} months", settings, ours(), question, runs)
        check(found.answer, of_copies(question, small[question].answer, copies))
        target("  Time against one month", found.seconds / small[question].seconds, at_most=1.2 * copies)
        target("  Peak memory", found.peak_mib / 1024, at_most=2, unit="GiB")


def one_day(small: Settings, large: Settings | None, runs: int) -> None:
    for question in _OF_A_DAY:
        first = ask("in one month", small, ours(), question, runs)
        if large:
            second = ask("in all the months", large, ours(), question, runs)
            check(second.answer, first.answer)
            target("  Time against one month", second.seconds / first.seconds, at_most=NOISE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=_MONTH, help="above --month, a whole number of months")
    parser.add_argument("--month", type=int, default=_MONTH, help="the events in a month")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder to keep the data in, and to reuse it from")
    parser.add_argument("--earlier", type=Path, help="the Python of a release with no tables, to time its journey")
    options = parser.parse_args()
    events, runs = min(options.events, options.month), options.runs
    copies, rest = divmod(options.events, events)
    if rest:
        parser.error(f"--events must be a multiple of {events:,}")
    peers.clickhouse()  # An environment that cannot be made is better known of now.
    with tempfile.TemporaryDirectory(prefix="clickstream-bench-") as scratch:
        month = history.simulated_month((options.keep or Path(scratch)).absolute(), events)
        small, large = history.with_tables(month, 1), history.with_tables(month, copies) if copies > 1 else None
        behind = max(table["behind"] for table in list_tables(small))
        print(f"A month of {events:,} events, of which the tables lack {behind:,}. Medians, with the range.")
        results = beside_clickhouse(small, runs)
        against_the_funnel(small, results["funnel"], runs)
        journey(month, small, runs, options.earlier)
        if large:
            growth(results, large, copies, runs)
        one_day(small, large, 3 * runs)


if __name__ == "__main__":
    main()
