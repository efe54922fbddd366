"""A query is declared by its function's signature. Its command, its route and its checks follow from that."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import wraps
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, ParamSpec, TypeVar, Union, get_args, get_origin

from ..common.errors import WrongChoice, suggest
from ..common.times import Grain

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Asked:
    """Annotates a parameter that people give. One without it is for Python alone."""

    help: str
    flag: str | None = None
    metavar: str | None = None
    unset: str | None = None
    """What None means, for the help."""
    most: int | None = None
    """A number is then from `least` to this."""
    least: int = 1
    noun: str = "choice"
    key: str | None = None
    """Its name in a route, if that is another."""
    route_default: Any = None
    """Where the dashboard, with less room, has a default of its own."""


class Parameter(NamedTuple):
    name: str
    kind: Any
    """Its type, less None."""
    default: Any
    asked: Asked

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()


Site = Annotated[str | None, Asked("One site.", unset="all")]
Start = Annotated[datetime | None, Asked("Inclusive: ISO 8601, or 2h for 2 hours ago.", "--from", "TIME")]
End = Annotated[datetime | None, Asked("Exclusive.", "--to", "TIME")]
Every = Annotated[Grain | None, Asked("Add a row for each bucket.", noun="bucket size")]
By = Annotated[str | None, Asked("Add a breakdown: channel, page, properties.NAME…", metavar="DIMENSION")]
RowValue = Annotated[str | None, Asked("With --by, list only the people of this row.", metavar="VALUE")]
Goal = Annotated[str | None, Asked("A step that counts as converting, such as purchase.", metavar="STEP")]
Filters = Annotated[
    Sequence[str],
    Asked(
        "Such as country=DE, properties.plan!=pro or page~/docs. Can be repeated.", "--where", "FILTER", key="filter"
    ),
]


def breakdown_rows(most: int | None) -> Asked:
    return Asked("The most rows in the breakdown.", most=most, route_default=10)


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    found = []
    for name, parameter in inspect.signature(function).parameters.items():
        if get_origin(parameter.annotation) is Annotated:
            kind, asked = get_args(parameter.annotation)
            if get_origin(kind) in (Union, UnionType):
                kind = [option for option in get_args(kind) if option is not NoneType][-1]
            found.append(Parameter(name, kind, parameter.default, asked))
    return found


def declared(function: Callable[P, T]) -> Callable[P, T]:
    """Refuse a choice or a number that the declaration does not allow."""
    parameters = parameters_of(function)

    @wraps(function)
    def checked(*arguments: P.args, **given: P.kwargs) -> T:
        for parameter in (parameter for parameter in parameters if parameter.name in given):
            value, least, most = given[parameter.name], parameter.asked.least, parameter.asked.most
            if parameter.choices:
                check_choice(value, parameter.asked.noun, parameter.choices)
            if most and isinstance(value, int) and not least <= value <= most:
                raise WrongChoice(f"{parameter.name} must be from {least} to {most:,}, not {value:,}.")
        return function(*arguments, **given)

    return checked


def check_choice(value: object, noun: str, known: Collection[str]) -> None:
    if value is not None and value not in known:
        raise WrongChoice(f"{value!r} is not a {noun}.{suggest(str(value), known)}\nChoose from: {', '.join(known)}.")
