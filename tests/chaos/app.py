"""A user's consumers: an aggregate, a handler that leaves each kind of trace, and one with a key. All fail at times."""

import os
import random
import signal

from clickstream.consumers import App
from clickstream.schemas import ClickEvent

from .checker import ATTEMPTS, EMITTED, POISON, card_of

app = App()


@app.aggregate("#")
def aggregate(event):
    yield event.country or "nowhere", float(event.revenue or 0)
    yield event.event_type, 1
    if (event.event_type, event.country, event.element) == ("identify", "JP", "buy"):
        raise KeyError("a lasting failure")


@app.handler("#", start="beginning", bots=True, attempts=ATTEMPTS, backoff="50ms", timeout="10m")
def handler(event, ctx):
    if ctx.timer:
        firing = [ctx.timer, event.correlation_id, len(ctx.state["handled"]), ctx.now < event.timestamp]
        ctx.state["fired"].append(firing)
    else:
        _handle(event, ctx)
    if ctx.attempt == 1 and random.random() < 0.02:
        raise OSError("a passing failure")


@app.handler("#", key=lambda event: card_of(event.event_id), start="beginning", bots=True, backoff="50ms")
def keyed(event, ctx):
    state = ctx.state = {"card": ctx.key, "handled": [], "fired": []} | ctx.state
    if ctx.timer:
        state["fired"].append(ctx.timer)
    else:
        state["handled"].append(event.event_id)
        if event.event_type == "purchase":
            ctx.schedule(f"after-{event.event_id}", after="2s")
    if ctx.attempt == 1 and random.random() < 0.02:
        raise OSError("a passing failure")


def _handle(event, ctx):
    ctx.state = {"user": event.user_id, "handled": [], "fired": []} | ctx.state
    (handled := ctx.state["handled"]).append(event.event_id)
    ctx.emit(ClickEvent(user_id=event.user_id, event_type="handled", title=str(len(handled))), topic=EMITTED)
    if event.event_type == "click":  # Nothing replaces this timer, so it must fire.
        ctx.schedule(f"after-{event.event_id}", after="3s")
    if event.event_type == "purchase":
        ctx.cancel("idle")
    else:
        ctx.schedule("idle", after="1s")
    os.write(1, f"<call {event.event_id} {ctx.idempotency_key}>\n".encode())
    if event.title == POISON:
        os.write(1, f"<{POISON} {event.event_id}>\n".encode())
        os.kill(os.getpid(), signal.SIGKILL)
