"""`--csv`: one table out of a command's JSON document, so with its names and its exact numbers."""

import csv
import json
import logging
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...common.text import ESCAPED_START, distinct_names, printable

log = logging.getLogger(__name__)

Row = Mapping[str, Any]

_ESCAPED = re.compile(ESCAPED_START, re.ASCII)
_OF_PERSON = ("person_id", "site", "first_seen", "last_seen", "sessions", "revenue")
_OF_EVENT = ("timestamp", "event_type", "page", "url", "title", "element", "revenue", "currency", "properties")


class Sheet(NamedTuple):
    rows: Sequence[Row]
    columns: Sequence[str] = ()
    """These come first, and are there even with no rows."""
    by: str | None = None
    """The heading of the column `value`."""

    def write(self) -> None:
        names = list(dict.fromkeys([*self.columns, *(name for row in self.rows for name in row)]))
        writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        shown = printable if sys.stdout.isatty() else str
        if heading := distinct_names(self.by if self.by and name == "value" else name for name in names):
            writer.writerow(_cell(name, shown) for name in heading)
            writer.writerows([_cell(row.get(name), shown) for name in names] for row in self.rows)
        sys.stdout.flush()


Chooser = Callable[[Row, Any], Sheet]
"""Given a command's options and its document."""


def _cell(value: Any, shown: Callable[[str], str]) -> Any:
    if isinstance(value, bool | list | tuple | dict):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return value if value is None or isinstance(value, int | float) else shown(_ESCAPED.sub(r"'\g<0>", str(value)))


def _flat(row: Row) -> dict[str, Any]:
    """An object's members become columns, such as `traits.plan`."""
    found = {}
    for name, value in row.items():
        found |= {f"{name}.{key}": each for key, each in value.items()} if isinstance(value, dict) else {name: value}
    return found


def listed(key: str | None = None, columns: str = "") -> Chooser:
    """The document if it is a list, and else its list `key`."""
    return lambda _, found: Sheet(
        [_flat(row) for row in (found if isinstance(found, list) else found.get(key, ()))], columns.split()
    )


def of_numbers(asked: Row, report: Row) -> Sheet:
    """The finest table of `stats` or `explore`."""
    key = next(key for key in ("breakdown_series", "breakdown", "series", "totals") if key in report)
    if key == "breakdown" and "series" in report:
        log.info("CSV holds one table, and this is the breakdown. Leave out --by for the series.")
    rows = [_flat(row) for row in ([report[key]] if key == "totals" else report[key])]
    keys = ["start"] * key.endswith("series") + ["value"] * key.startswith("breakdown")
    return Sheet(rows, keys if rows else [*keys, *_flat(report["totals"])], asked.get("by"))


def of_people(asked: Row, report: Row) -> Sheet:
    return Sheet([_flat(person) for person in report["people"]], _OF_PERSON)


def _or_people(choose: Chooser) -> Chooser:
    """A query that was asked for the people behind one of its numbers gives those."""
    return lambda asked, report: (of_people if "people" in report else choose)(asked, report)


@_or_people
def of_funnel(asked: Row, report: Row) -> Sheet:
    if "breakdown" not in report:
        return Sheet(report["steps"])
    rows = [{"value": row["value"]} | step for row in report["breakdown"] for step in row["steps"]]
    return Sheet(rows, ["value", *report["steps"][0]], asked["by"])


@_or_people
def of_paths(asked: Row, report: Row) -> Sheet:
    return Sheet(report["paths"], ("value", "count", "users", "share"))


@_or_people
def of_retention(asked: Row, report: Row) -> Sheet:
    rows = [
        {"cohort": cohort["start"][:10], "cohort_users": cohort["users"]} | period
        for cohort in report["cohorts"]
        for period in cohort["periods"]
    ]
    return Sheet(rows, ("cohort", "cohort_users", "period", "users", "rate", "finished"))


def of_journey(asked: Row, report: Row) -> Sheet:
    rows = [
        event | {f"session.{name}": value for name, value in session.items() if name != "timeline"}
        for session in report["sessions"]
        for event in session["timeline"]
    ]
    return Sheet(rows, _OF_EVENT)


def of_sql(asked: Row, rows: Any) -> Sheet:
    return Sheet(rows, rows.columns)


def of_differences(asked: Row, report: Row) -> Sheet:
    groups = {"metrics": report} | report["aggregates"]
    return Sheet([{"group": name} | row for name, each in groups.items() for row in each["differences"]], ["group"])
