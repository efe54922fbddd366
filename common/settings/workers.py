"""Workers."""

from datetime import timedelta

from pydantic import (
    ByteSize,
    Field,
)

from .values import Duration, Port, Section


class WorkerSettings(Section):
    host: str = "127.0.0.1"
    """Where a worker serves health and metrics."""
    port: Port = 0
    """0 takes a free port and logs it. With --processes, each takes the next."""
    commit_every: Duration = timedelta(milliseconds=500)
    """How often a worker that has caught up commits."""
    batch_size: int = Field(default=250_000, ge=1)
    """The most events in one commit."""
    cache_size: ByteSize = ByteSize(3 << 30)
    """The most memory for ids, visitors and sessions read from the store."""
    minute_retention: Duration = timedelta(days=7)
    """How long an aggregate's minutes are kept, by the events' time. Its hours and days stay."""
