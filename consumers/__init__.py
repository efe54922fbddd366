"""Reading events from Kafka. An `App` holds your own aggregates, handlers and cron jobs."""

from .app.app import App
from .app.context import Context
from .app.declarations import PermanentError, TryAgainLater

__all__ = ["App", "Context", "PermanentError", "TryAgainLater"]
