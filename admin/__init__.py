"""Running and operating the pipeline."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..consumers.bridge.members import work_bridge
    from ..consumers.bridge.preview import preview_bridge
    from ..consumers.tables.status import list_tables
    from .erase.run import erase_users, list_erasures
    from .tables import build_tables
    from .topics.changes import apply_topics
    from .workers import work_app, work_metrics

__all__ = [
    "apply_topics",
    "build_tables",
    "erase_users",
    "list_erasures",
    "list_tables",
    "preview_bridge",
    "work_app",
    "work_bridge",
    "work_metrics",
]

_MODULES = {
    "apply_topics": ".topics.changes",
    "build_tables": ".tables",
    "erase_users": ".erase.run",
    "list_erasures": ".erase.run",
    "list_tables": "..consumers.tables.status",
    "preview_bridge": "..consumers.bridge.preview",
    "work_app": ".workers",
    "work_bridge": "..consumers.bridge.members",
    "work_metrics": ".workers",
}


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that a command imports only what it needs."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)
