"""The read side."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .live.stats import stats
from .live.violations import violations

if TYPE_CHECKING:
    from .queries.explore import explore
    from .queries.export import export
    from .queries.funnel import funnel
    from .queries.journey import journey
    from .queries.paths import paths
    from .queries.people import people
    from .queries.retention import retention
    from .queries.sql import sql
    from .verification.verify import verify

__all__ = [
    "explore",
    "export",
    "funnel",
    "journey",
    "paths",
    "people",
    "retention",
    "sql",
    "stats",
    "verify",
    "violations",
]


def __getattr__(name: str) -> Any:
    """Queries load on first use, so that `stats` does not wait for DuckDB and Delta."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{'verification' if name == 'verify' else 'queries'}.{name}", __name__), name)
