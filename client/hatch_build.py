"""Builds the client from the project's own source files: its public modules, and all that they import."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PUBLIC = ("common", "schemas", "producers", "producers/outbox", "producers/testing")
DATA = ("schemas/*.avsc", "common/py.typed", "schemas/py.typed", "producers/py.typed")


class Sources(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise ValueError("The client cannot be installed as editable. Leave that out, or install the whole so.")
        here = Path(self.root)
        # An sdist holds the files as a wheel does. In the repository they are one folder up.
        is_sdist = (here / "PKG-INFO").exists()
        source, notice = (
            (here / "clickstream", here / "LICENSE") if is_sdist else (here.parent, here.parent / "LICENSE")
        )
        files = modules(source) | {file for pattern in DATA for file in source.glob(pattern)}
        included = {str(file): f"clickstream/{file.relative_to(source).as_posix()}" for file in sorted(files)}
        build_data["force_include"] |= included
        build_data["extra_metadata" if self.target_name == "wheel" else "force_include"][str(notice)] = "LICENSE"


def modules(source: Path) -> set[Path]:
    found: set[Path] = set()
    waiting = [source / name for name in PUBLIC]
    while waiting:
        module = waiting.pop()
        for file in (module / "__init__.py", module.with_suffix(".py")):
            if module != source and file.is_file() and file not in found:
                found.add(file)
                waiting += [file.parent, module.parent, *imports(ast.parse(file.read_bytes()), file)]
    if not found:
        raise ValueError(f"The source files are not in {source}. Build the client inside the whole repository.")
    return found


def imports(node: ast.AST, file: Path) -> Iterator[Path]:
    """Our modules import each other by relative names. Each imported name may be a module too."""
    if isinstance(node, ast.ImportFrom) and node.level:
        module = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
        yield from (module, *(module / alias.name for alias in node.names))
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child, file)
