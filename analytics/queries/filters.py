"""Filters, steps and breakdowns, from what people type to SQL."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from ...common.errors import WrongChoice
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.text import repair
from ...schemas import values
from ...schemas.dimensions import DIMENSIONS, countries, pages
from ...schemas.values import NONE
from ..ranges import Range
from . import hints, products
from .names import Column, Lookup, column_of
from .scope import Needs, Scope, most_of, open_scope

MAX_FILTERS = 20

_FILTER = re.compile(r"(.+?)(!=|!~|=|~)(.*)", re.DOTALL)
_CONDITION = r"\s+(?=(?:(?:properties|traits)\.[^=~]{1,200}|[\w.]{1,50}\s*!?)[=~])"
_WHERE, _AND = re.compile(rf"\swhere{_CONDITION}"), re.compile(rf"\s(?:and|where){_CONDITION}")
_IN_ANY_CASE = ("channel", "country", "device", "browser", "os", "visitor")
"""The product makes their values, so no two differ only by case."""


class Filter(NamedTuple):
    column: Column
    operator: str
    typed: str
    variable: str
    """It holds the value, and that with `_too` its other spelling."""

    def test(self, value: str) -> str:
        """Whether the expression has the value, or contains it."""
        bound = [f"getvariable('{self.variable}{suffix}')" for suffix in ("", "_too")]
        if "~" not in self.operator:
            return f"{f'lower({value})' if self.column.plain_name in _IN_ANY_CASE else value} IN ({', '.join(bound)})"
        tests = [f"contains(lower({value}), lower({text}))" for text in bound]
        if self.column.plain_name == "country" and len(text := self.typed.strip()) > 2:
            tests += (f"{value} = '{code}'" for code in countries.codes_containing(text))
        return f"({' OR '.join(tests)})"


class Selection:
    """`condition`, `value` and each `step` are SQL over `source(…)`, in a scope from `open`.

    What people typed is only ever in DuckDB's variables. A session's dimension has the value of the event's session.
    Of several filters with `=` or `~` on one name, any may hold. A step's conditions must all hold.
    """

    def __init__(self, filters: Sequence[str], by: str | None = None) -> None:
        self._texts, self.filters, self._variables = filters, list[Filter](), dict[str, str]()
        self._columns: dict[str, Column] = {}
        self.choosing = self._parsed(filters)
        """The query's own filters. `filters` also has the conditions of its steps."""
        self.condition = self._all_of(self.choosing)
        self.by = None if by is None else self._column(by.strip())
        self.value = "NULL::VARCHAR" if self.by is None else self._value(self.by)
        self.lines = _lines(self.choosing)
        """Those of the event's products that the filters ask for, if any is about products."""

    @property
    def needs(self) -> Needs:
        return most_of("events", *(column.needs for column in self._columns.values()))

    @property
    def is_by_product(self) -> bool:
        return self.by is not None and self.by.name == products.NAME

    def step(self, text: str) -> str:
        """A condition. It is made before `open`."""
        _, *conditions = _WHERE.split(text, 1)
        filters = self._parsed([part.rstrip() for rest in conditions for part in _AND.split(rest)])
        return f"({self.kind_of(text)} AND {' AND '.join(self._all_of([each]) for each in filters) or 'true'})"

    def row(self, value: str) -> str:
        """A condition for the `value` of one row of the breakdown, spelled as in a filter. It is made before `open`."""
        assert self.by
        if self.is_by_product:  # A row may be of several.
            return f"value = {self.bind(value)}"
        return self._added(self.by, "=", value).test("value")

    def kind_of(self, step: str) -> str:
        """The step without its conditions, which needs no `source`. It is made before `open`, or by `step`."""
        name = _name_of(step)
        if name.strip().startswith("/"):
            spelled = [text for typed in (name, name.strip()) for text in _spellings("page", typed)]
            return f"(e.event_type = 'page_view' AND {self._is_like('e.page', spelled)})"
        return self._is_like("e.event_type", [name, name.strip()])

    def check_step(self, scope: Scope, step: str) -> None:
        """For a step that found nothing. One that the whole archive lacks is more likely a slip than a finding."""
        hints.check_step(scope, _name_of(step).strip(), self.kind_of(step))

    def bind(self, text: str) -> str:
        """SQL for a text. It is made before `open`."""
        return f"getvariable('{self._variables.setdefault(repair(text), f'text_{len(self._variables)}')}')"

    @contextmanager
    def open(
        self,
        settings: Settings,
        site: str | None,
        span: Range,
        timeout: timedelta | None,
        needs: Needs = "events",
        user: str | None = None,
        progress: Progress = no_progress,
    ) -> Iterator[Scope]:
        """As `open_scope`, with at least what it `needs`. The scope's report names each value that no event has."""
        with open_scope(settings, site, span, timeout, most_of(needs, self.needs), user, progress) as scope:
            run = scope.connection.execute
            for text, variable in self._variables.items():
                run(f"SET VARIABLE {variable} = ?", [text])
            if products.NAME in self._columns:
                products.name_refunds(scope)
            for number, column in enumerate(self._columns.values()):
                if isinstance(column.value, Lookup):
                    run(f"CREATE TABLE lookup_{number} AS {column.value.query(scope)}")
            notes = [self._look_for(scope, each) for each in self.filters]
            if self.by:
                notes.append(hints.unknown_key(scope, self.by, self._events_with(scope, self.by)))
            notes = list(dict.fromkeys(filter(None, notes))) if user is None else []
            yield replace(scope, filters=self._texts, notes=notes, follows_people=self.needs == "people")

    def source(self, scope: Scope, events: str | None = None, columns: Iterable[Column] | None = None) -> str:
        """The scope's counted events, or these, as `e`, joined to what the names need."""
        names = self._columns if columns is None else [column.name for column in columns]
        events = events or scope.counted
        source = f"{products.with_lines(events) if products.NAME in names else events} e"
        for number, column in enumerate(self._columns.values()):
            if column.name in names and isinstance(column.value, Lookup):
                source += f" LEFT JOIN lookup_{number} ON {column.value.on.format(f'lookup_{number}')}"
        return source

    def values(self, scope: Scope, column: Column) -> str:
        """A relation with `value`, for each event or each of its products."""
        value = f"unnest({products.names('e.products')})" if column.name == products.NAME else self._value(column)
        return f"(SELECT {value} AS value FROM {self.source(scope, columns=[column])})"

    def _events_with(self, scope: Scope, column: Column) -> str:
        return f"(FROM {self.values(scope, column)} WHERE value <> '{NONE}')"

    def _column(self, name: str) -> Column:
        column = column_of(name, self.bind)
        return self._columns.setdefault(column.name, column)

    def _value(self, column: Column) -> str:
        if column.name == products.NAME:  # One value for all of an event's, so that it is in one row.
            return f"coalesce(nullif(array_to_string(list_sort({products.names('e.products')}), ', '), ''), '{NONE}')"
        if isinstance(column.value, Lookup):
            return f"coalesce(lookup_{list(self._columns).index(column.name)}.found, '{column.value.missing}')"
        return column.value

    def _parsed(self, texts: Sequence[str]) -> list[Filter]:
        if len(self.filters) + len(texts) > MAX_FILTERS:
            raise WrongChoice(f"A query takes at most {MAX_FILTERS} filters and conditions.")
        first = len(self.filters)
        for text in texts:
            if not (parts := _FILTER.fullmatch(text)):
                raise WrongChoice(f"{text!r} is not a filter.\nWrite NAME=VALUE, as in country=DE, or use !=, ~ or !~.")
            self._added(self._column(parts[1].strip()), parts[2], parts[3])
        return self.filters[first:]

    def _added(self, column: Column, operator: str, typed: str) -> Filter:
        self.filters.append(Filter(column, operator, repair(typed), f"filter_{len(self.filters)}"))
        return self.filters[-1]

    def _all_of(self, filters: Sequence[Filter]) -> str:
        tests = []
        for name in dict.fromkeys(each.column.name for each in filters):
            its = [each for each in filters if each.column.name == name]
            if name != products.NAME:
                tests.append(_passes(self._value(its[0].column), its))
            elif all("!" in each.operator for each in its):  # As ever, "is not" keeps what has no value.
                tests.append(f"(len({_lines(its)}) > 0 OR len(e.products) = 0)")
            else:
                tests.append(f"len({_lines(its)}) > 0")
        return " AND ".join(tests) or "true"

    def _is_like(self, column: str, texts: Iterable[str]) -> str:
        tests = (
            f"{column} LIKE {self.bind(_pattern(text))} ESCAPE '\\'" if "*" in text else f"{column} = {self.bind(text)}"
            for text in dict.fromkeys(texts)
        )
        return f"({' OR '.join(tests)})"

    def _look_for(self, scope: Scope, sought: Filter) -> str | None:
        """Set the filter's variables. Spaces around a value count only if an event has it so. Gives a note, if any."""
        column, is_whole = sought.column, "~" not in sought.operator
        trimmed = sought.typed.strip() or NONE * is_whole
        found = self.values(scope, column)
        for text in dict.fromkeys([sought.typed or NONE, trimmed] if is_whole else [trimmed]):
            spellings = _spellings(column.plain_name, text)
            for suffix, spelling in (("", spellings[0]), ("_too", spellings[-1])):
                scope.connection.execute(f"SET VARIABLE {sought.variable}{suffix} = ?", [spelling])
            if is_whole and text != NONE and scope.has(f"{found} WHERE {sought.test('value')}"):
                return None
        if unknown := hints.unknown_key(scope, column, self._events_with(scope, column)):
            return unknown
        return hints.unknown_value(scope, column, trimmed, found) if is_whole and trimmed != NONE else None


def _passes(value: str, filters: Sequence[Filter]) -> str:
    """Whether the expression passes these filters, which are on one name."""
    wanted = " OR ".join(each.test(value) for each in filters if "!" not in each.operator) or "true"
    return " AND ".join([f"({wanted})", *(f"NOT ({each.test(value)})" for each in filters if "!" in each.operator)])


def _lines(filters: Sequence[Filter]) -> str | None:
    its = [each for each in filters if each.column.name == products.NAME]
    return f"list_filter(e.products, lambda line: {_passes('line.name', its)})" if its else None


def _name_of(step: str) -> str:
    return _WHERE.split(step, 1)[0]


def _pattern(text: str) -> str:
    return re.sub(r"\*+", "%", re.sub(r"[\\%_]", r"\\\g<0>", text))


def _spellings(name: str, typed: str) -> list[str]:
    """The values that it may stand for. As typed, a page can also be a screen's name, which is never respelled."""
    if name in _IN_ANY_CASE:
        return [typed.lower(), ((countries.code_of(typed) if name == "country" else None) or typed).lower()]
    is_page = name in DIMENSIONS and DIMENSIONS[name].column == "page"
    return [typed, values.label(pages.spelling(repair(typed)))] if is_page else [typed]
