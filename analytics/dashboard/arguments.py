"""What a request asks for. A wrong value is answered with the right ones."""

from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from inspect import Parameter
from typing import Any, TypeVar

from starlette.datastructures import QueryParams

from ...common.errors import WrongChoice, suggest
from ...common.times import parse_duration
from ..parameters import parameters_of

T = TypeVar("T")
Name = TypeVar("Name", bound=str)

_MOST = 10_000


def arguments_for(function: Callable[..., Any], query: QueryParams, **settled: Any) -> dict[str, Any]:
    """By the query's declaration. `settled` has those that the route works out itself, such as the range."""
    for parameter in parameters_of(function):
        name, kind, default, asked = parameter
        key, default = asked.key or name, asked.route_default or default
        if name in settled:
            continue
        if kind == Sequence[str]:
            settled[name] = query.getlist(key)
        elif kind is int:
            settled[name] = limit(query, default, key, asked.most or _MOST, asked.least) if query.get(key) else default
        elif kind is bool:
            settled[name] = choice(query, key, ("true", "false"), "false") == "true"
        elif parameter.choices:
            settled[name] = choice(query, key, parameter.choices, default)
        elif query.get(key):
            settled[name] = parsed(query, key, parse_duration if kind is timedelta else kind)
        elif default is Parameter.empty:
            raise WrongChoice(f"Give {key}: {asked.help.lower()}")
        else:
            settled[name] = default
    return settled


def choice(query: QueryParams, name: str, known: Collection[Name], default: Name) -> Name:
    given = query.get(name) or default
    for value in known:
        if value == given:
            return value
    raise WrongChoice(f"{name} cannot be {given!r}.{suggest(given, known)}\nChoose from: {', '.join(known)}.")


def parsed(query: QueryParams, name: str, parse: Callable[[str], T]) -> T | None:
    try:
        return parse(query[name]) if query.get(name) else None
    except ValueError as error:
        raise WrongChoice(f"{name}: {error}.") from None


def limit(query: QueryParams, default: int, name: str = "limit", most: int = _MOST, least: int = 1) -> int:
    given = query.get(name) or str(default)
    if not (given.isdecimal() and len(given) < 10 and least <= int(given) <= most):
        raise WrongChoice(f"{name} cannot be {given!r}. Choose from {least} to {most:,}.")
    return int(given)
