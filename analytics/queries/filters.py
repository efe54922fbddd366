"""Filters and breakdowns, by a dimension or a property."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ...common.errors import WrongChoice, suggest
from ...common.text import repair
from ...consumers.tables.columns import OF_SESSION
from ...consumers.tables.views import label, value_of
from ...schemas import values
from ...schemas.dimensions import DIMENSIONS, pages
from .scope import Needs, Scope

MAX_FILTERS = 20
_FIELDS = ("site", "origin", "version", "title", "currency")
NAMES = (*DIMENSIONS, *_FIELDS)
_PROPERTY = "properties."
_FILTER = re.compile(r"(.+?)(!=|!~|=|~)(.*)", re.DOTALL)


def spellings(name: str, typed: str) -> list[str]:
    """The values that it may stand for. As typed, a page can also be a screen's name, which is never respelled."""
    is_page = name in DIMENSIONS and DIMENSIONS[name].column == "page"
    return list(dict.fromkeys([typed, values.label(pages.spelling(repair(typed)))])) if is_page else [typed]


class Selection:
    """`condition` and `value` are SQL over `source(…)`, and what people typed is only ever in `parameters`.

    A session's dimension has the value of the event's session. Of several `=` or `~` on one name, any may hold.
    """

    def __init__(self, filters: Sequence[str], by: str | None = None) -> None:
        if len(filters) > MAX_FILTERS:
            raise WrongChoice(f"A query takes at most {MAX_FILTERS} filters.")
        self.parameters: dict[str, Any] = {}
        self.needs: Needs = "events"
        self._joins_sessions = False
        alternatives, required = defaultdict(list), ["true"]
        for text in filters:
            if not (parts := _FILTER.fullmatch(text)):
                raise WrongChoice(f"{text!r} is not a filter.\nWrite NAME=VALUE, as in country=DE, or use !=, ~ or !~.")
            name, operator, value = parts[1].strip(), parts[2], parts[3].strip() or "(none)"
            column = self._column(name)
            test = " OR ".join(
                f"contains(lower({column}), lower({bound}))" if "~" in operator else f"{column} = {bound}"
                for bound in map(self.bind, spellings(name, value))
            )
            required.append(f"NOT ({test})") if "!" in operator else alternatives[name].append(test)
        self.condition = " AND ".join(required + [f"({' OR '.join(tests)})" for tests in alternatives.values()])
        self.value = "NULL::VARCHAR" if by is None else self._column(by)

    def source(self, scope: Scope, events: str | None = None) -> str:
        """The scope's counted events, or these, as `e`. Each has its session as `s` if that is needed."""
        source = f"{events or scope.counted} e"
        return f"{source} JOIN {scope.sessions()} s USING (session_id)" if self._joins_sessions else source

    def bind(self, value: str) -> str:
        self.parameters[name := f"p{len(self.parameters)}"] = repair(value)
        return f"${name}"

    def _column(self, name: str) -> str:
        if dimension := DIMENSIONS.get(name):
            if dimension.of == "event":
                return value_of(dimension, "e.")
            self.needs = "sessions"
            if f"session_{name}" in OF_SESSION:
                return f"e.session_{name}"
            self._joins_sessions = True
            return f's."{name}"'
        if name in NAMES:
            return label(f"e.{name}")
        if not (key := name.removeprefix(_PROPERTY)) or key == name:
            raise WrongChoice(
                f"{name!r} is not a dimension.{suggest(name, NAMES)}\nChoose from: {', '.join(NAMES)}, properties.NAME."
            )
        pointer = "/" + key.replace("~", "~0").replace("/", "~1")
        paths = dict.fromkeys([pointer, pointer.replace(".", "/")])
        found = ", ".join(f"try(json_extract_string(e.properties, {self.bind(path)}))" for path in paths)
        return f"coalesce(nullif(coalesce({found}), ''), '(none)')"
