"""Turning a function into a command."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from datetime import datetime, timedelta
from functools import partial
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ...common.errors import WrongChoice
from ...common.process import stop_on_signals
from ...common.times import format_duration
from .options import duration_option, time_option
from .output import Show
from .sheets import Chooser

Function = Callable[..., None]

_PROVIDED = ("settings", "chosen", "stop", "show")


def command(
    app: typer.Typer,
    options_of: Function = lambda: None,
    query: str | None = None,
    without: Collection[str] = (),
    csv: Chooser | None = None,
) -> Callable[[Function], None]:
    """A function may take `settings`, the global options as `chosen`, a `stop` that signals set, and `show`.

    That last gives the command `--json`, and `--csv` too if `csv` chooses its table. A `**` parameter gets the
    options of `options_of` and of a `query`, where they have a value. A query is loaded only when its command is run,
    as that takes a second.
    """

    def register(function: Function) -> None:
        name, options = function.__name__.rstrip("_"), inspect.signature(options_of).parameters.values()

        class OnDemand(TyperCommand):
            def make_context(self, *arguments: Any, **given: Any) -> Any:
                asked = _options(getattr(import_module("...analytics", __package__), str(query)), without)
                loaded = typer.Typer(add_completion=False)
                loaded.command(name)(_for_typer(function, [*options, *asked], csv))
                return typer.main.get_command(loaded).make_context(*arguments, **given)

        app.command(name, cls=OnDemand if query else None)(_for_typer(function, options, csv))

    return register


def _for_typer(function: Function, options: Iterable[inspect.Parameter], csv: Chooser | None) -> Function:
    own = inspect.signature(function).parameters

    def run(
        context: typer.Context,
        as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
        as_csv: Annotated[bool, typer.Option("--csv", help="Print one table as CSV, with exact numbers.")] = False,
        **given: Any,
    ) -> None:
        if (as_json := as_json or context.obj.as_json) and as_csv:
            raise typer.BadParameter("it cannot be combined with --json", param_hint="--csv")
        provided = {"chosen": context.obj, "show": Show(as_json, partial(csv, given) if csv and as_csv else None)}
        provided["settings"] = "settings" in own and context.obj.settings()
        given = {name: value for name, value in given.items() if name in own or value is not None}
        try:
            with stop_on_signals() if "stop" in own else nullcontext() as provided["stop"]:
                function(**given, **{name: value for name, value in provided.items() if name in own})
        except WrongChoice as error:
            raise typer.BadParameter(str(error)) from None

    context, as_json, as_csv, _ = inspect.signature(run).parameters.values()
    declared = [each for each in own.values() if each.name not in _PROVIDED and each.kind != each.VAR_KEYWORD]
    parameters = [context, *declared, *options, *[as_json] * ("show" in own), *[as_csv] * bool(csv)]
    vars(run)["__signature__"] = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    run.__doc__ = function.__doc__
    return run


def _options(function: Callable[..., Any], without: Collection[str]) -> Iterator[inspect.Parameter]:
    from ...analytics.parameters import parameters_of

    for name, kind, default, asked in parameters_of(function):
        shown: dict[str, Any] = {"help": asked.help, "metavar": asked.metavar, "show_default": asked.unset or True}
        if kind is int:
            shown |= {"min": asked.least, "max": asked.most or 2**31 - 1}
        elif kind in (datetime, timedelta):
            shown["parser"] = time_option if kind is datetime else duration_option
            default = default and format_duration(default)
        elif kind == Sequence[str]:
            kind, default = list[str], default or None
        is_argument, flags = default is inspect.Parameter.empty, [asked.flag] if asked.flag else []
        declaration = typer.Argument(**shown) if is_argument else typer.Option(*flags, **shown)
        if name not in without:
            yield inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, declaration]
            )
