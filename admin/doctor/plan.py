"""The tracking plan."""

from ...schemas.plan import open_plan
from .setup import Findings, Setup


def plan(setup: Setup) -> Findings:
    if open_plan(setup.settings):
        chosen = setup.settings.tracking_plan
        yield "ok", f"{chosen.path} is a valid tracking plan, in the mode {chosen.mode}."
