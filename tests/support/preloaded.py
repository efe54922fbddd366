"""What the forks of `warm` have in memory from the start: the whole product, and what it loads on first use."""

import gc
import io
import tomllib
from contextlib import redirect_stdout
from importlib import import_module
from pkgutil import iter_modules

from clickstream.schemas.dimensions import agents
from support import ROOT, oracle

_LIBRARIES = ("alembic.command", "psycopg", "pyarrow.dataset", "sqlalchemy.dialects.postgresql", "support.warm")

gc.disable()
with redirect_stdout(io.StringIO()):  # The command line asks once whether it prints to a terminal.
    for package in tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]:
        if ".migrations" not in package:  # Alembic runs those.
            for module in iter_modules(import_module(package).__path__):
                if module.name != "__main__":
                    import_module(f"{package}.{module.name}")
for library in _LIBRARIES:
    import_module(library)
agents.client(oracle.FIREFOX)  # Compiles the patterns for browsers and bots.
gc.freeze()  # Or each fork's collector would copy all of it.
gc.enable()
