"""Prints what a program can rely on in whichever release is importable, as JSON. It uses nothing of the rest."""

import importlib
import inspect
import json
import pkgutil
import re
import sys
from typing import Literal, get_args, get_origin
from unittest.mock import AsyncMock, patch

import prometheus_client
import typer
import uvicorn
from pydantic import BaseModel
from starlette.routing import Route

from clickstream.admin.cli import app
from clickstream.common import Settings
from clickstream.common.times import parse_duration

PACKAGES = [f"clickstream.{name}" for name in ("common", "schemas", "producers", "consumers", "analytics", "admin")]
MODULES = ["clickstream.producers.outbox", "clickstream.consumers.testing"]
offered, demanded = set(), set()
"""What may only grow, and what each command or function needs to be given, which may only shrink."""


def command(path, found):
    found = found.make_context(path, [], resilient_parsing=True).command
    offered.add(f"command {path}")
    for name, inner in getattr(found, "commands", {}).items():
        command(f"{path} {name}", inner)
    arguments = [each for each in found.params if each.param_type_name == "argument"]
    for each in found.params:
        names = [f"argument {arguments.index(each)}"] if each in arguments else each.opts
        default = parse_duration(each.default) if re.fullmatch(r"\d+[smhd]", str(each.default)) else each.default
        for name in names:
            kind = each.type_descriptor.annotation
            facts = [f"= {default}", *(get_args(kind) if get_origin(kind) is Literal else ())]
            facts += ["repeats"] * (each.multiple or each.nargs == -1) + ["is a flag"] * getattr(each, "is_flag", False)
            offered.update(f"command {path}: {name} {fact}" for fact in facts)
            demanded.update([f"command {path}: {name}"] * each.required)


def settings():
    schema = Settings.model_json_schema(by_alias=True)
    for section, model in {"Settings": schema, **schema["$defs"]}.items():
        for key, field in model["properties"].items():
            default = "a section" if "$ref" in field else field.get("default")
            offered.update(f"setting {section}.{key}: {fact}" for fact in [f"= {default}", *field.get("enum", ())])


def routes(*arguments):
    make = Route.__init__

    def record(self, *given, **options):
        make(self, *given, **options)
        offered.update(f"route of {arguments[-1]}: {method} {self.path}" for method in self.methods or ["GET"])

    with patch.object(Route, "__init__", record), patch.object(uvicorn.Server, "serve", AsyncMock()):
        app([*arguments, "--port", "0"], standalone_mode=False)


def metrics():
    for package in map(importlib.import_module, PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith((".env", ".__main__")):
                for value in vars(importlib.import_module(module.name)).values():
                    if isinstance(value, prometheus_client.metrics.MetricWrapperBase):
                        offered.add(f"metric {value._name}: {value._type} by {value._labelnames}")


def exported(path, value):
    offered.add(f"python {path}")
    if inspect.isclass(value):
        offered.update(f"python {path}: is a {base.__name__}" for base in value.__mro__ if base.__name__[0] != "_")
        for ours in (base for base in value.__mro__ if base.__module__.startswith("clickstream")):
            for name, member in vars(ours).items():
                if not name.startswith("_") or (name.endswith("__") and inspect.isfunction(member)):
                    exported(f"{path}.{name}", member)
        if issubclass(value, BaseModel):
            offered.update(f"python {path}: field {name}" for name in value.model_fields)
    elif inspect.isfunction(value):
        for place, each in enumerate(inspect.signature(value).parameters.values()):
            offered.update([f"python {path}: {each.name}"] * (each.kind != each.VAR_POSITIONAL))
            offered.update([f"python {path}: {each.name} at {place}"] * (each.kind == each.POSITIONAL_OR_KEYWORD))
            if each.default is not each.empty:
                offered.add(f"python {path}: {each.name} = {'a function' if callable(each.default) else each.default}")
            elif each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                demanded.add(f"python {path}: {each.name}")


command("clickstream", typer.main.get_command(app))
settings()
routes("collect")
routes("--demo", "dashboard")
for module in map(importlib.import_module, [*PACKAGES, *MODULES]):
    for name in module.__all__:
        exported(f"{module.__name__}.{name}", getattr(module, name))
metrics()
json.dump({"offered": sorted(offered), "demanded": sorted(demanded)}, sys.stdout)
