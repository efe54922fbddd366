"""The decorators that turn functions into consumers."""

import inspect
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import Any, Literal, TypeVar
from uuid import UUID

from pydantic import ValidationError

from ...common.errors import ClickstreamError, suggest
from ...schemas.event import ClickEvent
from ...schemas.rules import Origin
from .declarations import Aggregate, Handler, Span
from .events import Patterns

Function = TypeVar("Function", bound=Callable[..., Any])


class App:
    """A set of consumers, which `clickstream work MODULE:APP` runs. Each is its own group, named after its function."""

    def __init__(self) -> None:
        self._consumers: dict[str, Aggregate | Handler] = {}

    def aggregate(
        self,
        *patterns: str | Sequence[str],
        name: str | None = None,
        frame: bool = False,
        every: Literal["minute", "hour"] = "hour",
        users: bool = False,
        percentiles: Collection[float] = (),
    ) -> Callable[[Function], Function]:
        """Decorate a function that yields (value, number) pairs for an event. Each value's numbers are summed once.

        `patterns` choose event types, as in `"cart.*"`.
        With `frame`, the function takes a Polars frame of events and returns one with `row`, `value` and `number`.
        `every` is its smallest bucket. `users` counts distinct users, and `percentiles` are from 0 to 100.
        """
        options = {"frame": frame, "every": every, "users": users, "percentiles": percentiles}
        return self._declare(Aggregate, ("event",), name, patterns=Patterns(patterns), **options)

    def handler(
        self,
        *patterns: str | Sequence[str],
        name: str | None = None,
        key: Callable[[ClickEvent], str | int | UUID | None] | None = None,
        attempts: int = 5,
        backoff: Span = "1s",
        max_backoff: Span = "5m",
        fallback: Callable[..., Any] | None = None,
        timeout: Span = "30s",
        concurrency: int = 8,
        rate: float | str | None = None,
        start: Literal["end", "beginning"] | datetime | str = "end",
        origins: Origin | Collection[Origin] = ("live",),
        bots: bool = False,
        max_age: Span | None = None,
        user_backlog: int = 1000,
        backlog: int = 10_000,
    ) -> Callable[[Function], Function]:
        """Decorate a function of `(event, ctx)`, plain or async, to be called for each event, with retries.

        `patterns` choose event types, as in `"cart.*"`. One user's events are handled one at a time, in order.
        `key` is a function of the event. With it, order, state and timers are per key instead of per user.
        """
        options = {each: value for each, value in locals().items() if each in Handler.model_fields and each != "name"}
        if key is not None:
            _check_function(key, ("event",), "key")
            if inspect.isgeneratorfunction(key):
                raise ClickstreamError("key cannot yield: it returns one key.")
        if fallback is not None:
            _check_function(fallback, ("event", "ctx"))
        return self._declare(Handler, ("event", "ctx"), name, **options | {"patterns": Patterns(patterns)})

    def cron(
        self,
        schedule: str | None = None,
        *,
        every: Span | None = None,
        name: str | None = None,
        attempts: int = 5,
        timeout: Span = "5m",
    ) -> Callable[[Function], Function]:
        """Decorate a function of `(ctx)`, to be called on a schedule by one worker.

        Give a cron expression, which is read in the setting `timezone`, or an interval such as `every="10m"`.
        """
        if callable(schedule) or (schedule is None) == (every is None):
            raise ClickstreamError('Give cron either an expression, as in ("0 3 * * *"), or every="10m".')
        options = {"schedule": schedule, "every": every, "attempts": attempts, "timeout": timeout}
        return self._declare(Handler, ("ctx",), name, **options)

    def _declare(
        self, kind: type[Aggregate | Handler], parameters: tuple[str, ...], name: str | None, **options: Any
    ) -> Callable[[Function], Function]:
        def declare(function: Function) -> Function:
            _check_function(function, parameters)
            try:
                consumer = kind(name=name or getattr(function, "__name__", ""), function=function, **options)
            except ValidationError as invalid:
                problems = (f"{error['loc'][0]}: {error['msg']}" for error in invalid.errors())
                raise ClickstreamError("; ".join(problems).replace("Value error, ", "")) from None
            if consumer.name in self._consumers:
                raise ClickstreamError(f"Two consumers are named {consumer.name!r}. Rename one, or give it name=.")
            self._consumers[consumer.name] = consumer
            return function

        return declare


def consumers_of(app: App, only: Collection[str] = ()) -> list[Aggregate | Handler]:
    declared = app._consumers
    for name in only:
        if name not in declared:
            raise ClickstreamError(f"The app has no consumer {name!r}.{suggest(name, declared)}")
    if not declared:
        raise ClickstreamError("The app has no aggregate, handler or cron job.")
    return [consumer for name, consumer in declared.items() if not only or name in only]


def _check_function(function: Callable[..., Any], parameters: tuple[str, ...], name: str | None = None) -> None:
    name = name or getattr(function, "__name__", "The function")
    try:
        inspect.signature(function).bind(*parameters)
    except (TypeError, ValueError):
        raise ClickstreamError(f"{name} must be a function of ({', '.join(parameters)}).") from None
    is_handler = "ctx" in parameters
    wrong_kind = inspect.isgeneratorfunction if is_handler else inspect.iscoroutinefunction
    if wrong_kind(function) or inspect.isasyncgenfunction(function):
        raise ClickstreamError(f"{name} cannot {'yield: use ctx.emit' if is_handler else 'be async'}.")
