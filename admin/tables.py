"""Building the clean tables on request."""

import threading
from typing import Any

from ..common.process import Progress, no_progress
from ..common.settings import Settings
from ..consumers.tables.building import build
from ..consumers.tables.status import list_tables


def build_tables(
    settings: Settings, *, stop: threading.Event | None = None, progress: Progress = no_progress
) -> list[dict[str, Any]]:
    """Bring the clean tables up to date with the archive, and return `list_tables`. It needs no Kafka."""
    build(settings, stop or threading.Event(), progress)
    return list_tables(settings)
