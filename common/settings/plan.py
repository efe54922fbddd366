"""The tracking plan."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from .values import Section


class TrackingPlanSettings(Section):
    path: Annotated[Path, AfterValidator(Path.expanduser)] | None = None
    """A folder with a JSON Schema of the properties for each event type, as in purchase.json."""
    mode: Literal["warn", "block"] = "warn"
    """block also makes the collector, bridges and imports turn away an event that violates the plan."""

    @model_validator(mode="after")
    def _has_a_plan_to_block_by(self) -> Self:
        if self.mode == "block" and self.path is None:
            raise ValueError("the mode block needs a path")
        return self
