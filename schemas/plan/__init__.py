"""The tracking plan: a JSON Schema of the properties, for each event type."""

from typing import TYPE_CHECKING

from ...common.settings import Settings

if TYPE_CHECKING:
    from .checking import Plan


def open_plan(settings: Settings) -> "Plan | None":
    """None where the settings name none. The validator is then not even loaded."""
    if settings.tracking_plan.path is None:
        return None
    from .checking import Plan

    return Plan(settings.tracking_plan.path, settings.collector.deny)
