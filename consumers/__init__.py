"""The worker loop, the projections that it feeds, and the `App` that holds your own."""

from .app.app import App
from .app.context import Context
from .app.declarations import PermanentError, TryAgainLater

__all__ = ["App", "Context", "PermanentError", "TryAgainLater"]
