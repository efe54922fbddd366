"""A violation of the plan, and the words that it is recorded under."""

from collections.abc import Callable, Collection, Hashable
from typing import NamedTuple

from ...common.times import DAY, now_ms
from ..rules import Fields, InvalidEvent

_BLOCKED = "the tracking plan does not allow this event"
NOT_PLANNED, UNKNOWN_TYPE = "is not in the plan", "eventType: is unknown"
ANY_NAME, OTHER = "*", "(other)"
MAX_UNKNOWN_TYPES = MAX_UNKNOWN_NAMES = 50
MAX_PLAN_PROBLEMS = 1000
MAX_RELEASES = 200

_LONGEST = 200


class Violation(InvalidEvent):
    def __init__(self, record: Fields, problems: tuple[str, ...]) -> None:
        super().__init__(f"{_BLOCKED}: {'; '.join(problems)}")
        self.record, self.problems = record, problems


def is_blocked(error: object) -> bool:
    """Whether this error, or its text in a dead letter, is a `Violation`'s."""
    return str(error).startswith(_BLOCKED)


class Label(NamedTuple):
    event_type: str
    problem: str
    source: str | None
    version: str | None

    def renamed(self, rename: Callable[[str], str]) -> "Label":
        """With another name for a type or property that the plan lacks. The rest is the plan's words, or a release."""
        if self.problem.startswith((UNKNOWN_TYPE, OTHER)) and self.event_type != OTHER:
            return self._replace(event_type=rename(self.event_type))
        if (name := self.problem.removesuffix(f": {NOT_PLANNED}")) not in (self.problem, ANY_NAME):
            return self._replace(problem=f"{rename(name)}: {NOT_PLANNED}")
        return self


class Labels:
    """Senders choose types, names, sources and versions, so each day only the first so many are told apart."""

    def __init__(self, known_types: Collection[str]) -> None:
        self._known_types, self._day = known_types, 0
        self._taken: dict[str, set[Hashable]] = {}

    def of(self, event_type: str, problem: str, source: str | None, version: str | None) -> Label:
        if self._day != (day := now_ms() // DAY):
            self._day, self._taken = day, {}
        if event_type not in self._known_types:
            event_type = event_type[:_LONGEST]
            event_type = event_type if self.admit("types", event_type, MAX_UNKNOWN_TYPES) else OTHER
        if problem.endswith(NOT_PLANNED):
            problem = problem if self.admit("names", problem, MAX_UNKNOWN_NAMES) else f"{ANY_NAME}: {NOT_PLANNED}"
        elif not self.admit("problems", problem, MAX_PLAN_PROBLEMS):
            problem = OTHER
        release = source and source[:_LONGEST], version and version[:_LONGEST]
        return Label(event_type, problem, *(release if self.admit("releases", release, MAX_RELEASES) else [OTHER] * 2))

    def admit(self, kind: str, name: Hashable, most: int) -> bool:
        if len(taken := self._taken.setdefault(kind, set())) < most:
            taken.add(name)
        return name in taken
