"""Writes reference.md from the public signatures and docstrings: `.venv/bin/python docs/make_reference.py`."""

import ast
import inspect
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel

from clickstream.analytics.parameters import parameters_of

PAGE = Path(__file__).resolve().with_name("reference.md")

MODULES = {
    "schemas": "[Producing](producing.md) describes each field of the event.",
    "producers": "See [Producing](producing.md).",
    "producers.outbox": "See [The outbox](outbox.md).",
    "producers.testing": "See [Producing](producing.md).",
    "consumers": "[Your own consumers](consumers.md) and [Aggregates](aggregates.md) describe each option.",
    "consumers.testing": "See [Your own consumers](consumers.md).",
    "analytics": "See [Queries](queries.md) and [Definitions](definitions.md). A query's parameters are its "
    "command's options, with times as `datetime` and durations as `timedelta`. `start` is inclusive, and `end` "
    "exclusive. Without `site`, a query covers all sites.",
    "admin": "See [Commands](admin.md).",
    "common": "[Settings](settings.md) describes each key.",
}
"""The public modules, each with the way to its guide."""

_GIVEN_TO_YOU = ("Context", "Receipt")
"""Classes whose constructors only the product calls."""

_OPENING = """\
# Python reference

These are the public names. All else in the package may change between releases. For a first example, see \
[the tutorial](tutorial.md).

A function that takes `settings` expects the result of `clickstream.common.load_settings()`.

<!-- Made from the docstrings by `.venv/bin/python docs/make_reference.py`. Edit those, not this page. -->
"""


def page() -> str:
    contents, sections = ["| Module | Has |", "|---|---|"], []
    for name, guide in MODULES.items():
        module = import_module(f"clickstream.{name}")
        links = ", ".join(f"[`{each}`](#{each.lower()})" for each in module.__all__)
        contents.append(f"| `{module.__name__}` | {links} |")
        sections += [f"## {module.__name__}", f"{_docstring(module)} {guide}"]
        for each in module.__all__:
            found = getattr(module, each)
            sections += _class(found) if inspect.isclass(found) else _function(f"### {each}", found)
    text = "\n\n".join([_OPENING.rstrip(), "\n".join(contents), *filter(None, sections)]) + "\n"
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", PAGE]
    return subprocess.check_output(formatter, input=text, text=True)


def _function(heading: str, function: Any) -> Iterator[str]:
    yield heading
    kind = "async def" if inspect.iscoroutinefunction(function) else "def"
    yield f"```python\n{kind} {function.__name__}{_signature(function)}: ...\n```"
    yield _docstring(function)
    own = [each for each in parameters_of(function) if each.name not in ("site", "start", "end")]
    yield "\n".join(f"- `{each.name}`: {each.asked.help}" for each in own)


def _class(kind: type) -> Iterator[str]:
    yield f"### {kind.__name__}"
    bases = ", ".join(base.__name__ for base in kind.__bases__ if _is_public(base)).replace("tuple", "NamedTuple")
    lines = [f"class {kind.__name__}({bases}):"]
    if issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            default = "..." if field.default_factory else _value(field.default)
            lines.append(f"{name}: {_type(field.annotation)} = {default}")
    elif issubclass(kind, tuple):
        lines += [f"{name}: {_type(annotation)}" for name, annotation in kind.__annotations__.items()]
    elif "__init__" in vars(kind) and kind.__name__ not in _GIVEN_TO_YOU and not issubclass(kind, Exception):
        lines.append(f"def __init__{_signature(kind.__init__)}: ...")
    yield "```python\n" + "\n    ".join(lines if lines[1:] else [*lines, "..."]) + "\n```"
    yield _docstring(kind)
    members = {name: member for name, member in vars(kind).items() if not name.startswith(("_", "model_"))}
    attributes = {} if issubclass(kind, BaseModel) else dict(_attributes(kind))
    attributes |= {name: _docstring(member.fget) for name, member in members.items() if isinstance(member, property)}
    yield "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in attributes.items())
    for name, member in members.items():
        if inspect.isfunction(member):
            yield from _function(f"#### {kind.__name__}.{name}", member)


def _is_public(kind: type) -> bool:
    if not kind.__module__.startswith("clickstream."):
        return kind is not object
    return any(kind.__name__ in import_module(f"clickstream.{name}").__all__ for name in MODULES)


def _attributes(kind: type) -> Iterator[tuple[str, str]]:
    """Those whose assignment, in the class or a method, is followed by a string."""
    for block in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind)))):
        for pair in pairwise(block.body if isinstance(block, ast.ClassDef | ast.FunctionDef) else ()):
            match pair:
                case ast.Assign(targets=[target]) | ast.AnnAssign(target=target), ast.Expr(ast.Constant(str(text))):
                    if not (name := ast.unparse(target).removeprefix("self.")).startswith("_"):
                        yield name, text


def _docstring(thing: Any) -> str:
    if not thing.__doc__:
        raise ValueError(f"{thing!r} is public, and has no docstring.")
    return inspect.cleandoc(thing.__doc__)


class _Code(str):
    """Stands in a signature as it is, without quotes."""

    __repr__ = str.__str__


def _signature(function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [
        each.replace(
            annotation=each.empty if each.annotation is each.empty else _Code(_type(each.annotation)),
            default=each.empty if each.default is each.empty else _Code(_value(each.default)),
        )
        for each in signature.parameters.values()
    ]
    return str(inspect.Signature(parameters, return_annotation=_Code(_type(signature.return_annotation))))


def _type(annotation: Any) -> str:
    """Without modules and metadata, and the same on each version of Python."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type(arguments[0])
    if isinstance(annotation, list):
        return f"[{', '.join(map(_type, annotation))}]"
    if origin is None:
        text = getattr(annotation, "__forward_arg__", None) or getattr(annotation, "__name__", str(annotation))
        return {"NoneType": "None", "Ellipsis": "...", "Event": "threading.Event"}.get(text, text)
    if (name := _type(origin)).startswith("Union"):
        return " | ".join(map(_type, arguments))
    return f"{name}[{', '.join(map(repr if name == 'Literal' else _type, arguments))}]"


def _value(default: Any) -> str:
    text = getattr(default, "__name__", repr(default))
    if isinstance(default, BaseModel) or text == "<lambda>":
        return "..."
    return re.sub(r"^datetime\.|^Posix", "", text)


if __name__ == "__main__":
    PAGE.write_text(page())
