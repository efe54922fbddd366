"""The consumers that apps.py times. Handlers leave their count, and when they ran, in calls.json."""

import asyncio
import atexit
import json
import time
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from clickstream.consumers import App, Context
from clickstream.schemas import ClickEvent

WAIT = 0.02

app = App()
calls: list[float] = []
options = {"start": "beginning", "origins": "simulated"}


@app.aggregate("#")
def aggregate(event: ClickEvent) -> Iterator[tuple[str, int]]:
    yield event.event_type, 1


@app.aggregate("#", frame=True)
def frame(events: pl.DataFrame) -> pl.DataFrame:
    return events.with_columns(value="event_type", number=1)


@app.aggregate("#", every="minute", users=True, percentiles=[50, 99])
def windowed(event: ClickEvent) -> Iterator[tuple[str, int]]:
    """The time's milliseconds stand for a latency."""
    yield event.event_type, event.timestamp.microsecond // 1000


@app.aggregate("#", frame=True, every="minute", users=True, percentiles=[50, 99])
def windowed_frame(events: pl.DataFrame) -> pl.DataFrame:
    return events.with_columns(value="event_type", number=pl.col("timestamp").dt.millisecond())


@app.handler("#", **options)
def plain(event: ClickEvent, ctx: Context) -> None:
    calls.append(time.monotonic())


@app.handler("#", **options)
async def awaited(event: ClickEvent, ctx: Context) -> None:
    calls.append(time.monotonic())


@app.handler("#", **options)
def stateful(event: ClickEvent, ctx: Context) -> None:
    ctx.state["count"] = ctx.state.get("count", 0) + 1
    calls.append(time.monotonic())


@app.handler("#", concurrency=64, **options)
def plain_wait(event: ClickEvent, ctx: Context) -> None:
    time.sleep(WAIT)
    calls.append(time.monotonic())


@app.handler("#", concurrency=64, **options)
async def awaited_wait(event: ClickEvent, ctx: Context) -> None:
    await asyncio.sleep(WAIT)
    calls.append(time.monotonic())


@atexit.register
def _leave_calls() -> None:
    if calls:
        Path("calls.json").write_text(json.dumps({"count": len(calls), "seconds": calls[-1] - calls[0] + WAIT}))
