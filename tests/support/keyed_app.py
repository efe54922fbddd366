"""A handler with a key that fails at random, and records in its state and in plain JSON all that took effect."""

import os
import random
import signal
from pathlib import Path

from clickstream.consumers import App
from clickstream.consumers.app.repartition import Repartitioner

app = App()
_record = Repartitioner.record


def _die_between_sending_and_committing(self, connection):
    """When the test asks, by making this file. A kill at a random time would seldom come here."""
    if self._sender and (wish := Path(os.environ["DIE"])).exists():
        wish.unlink(missing_ok=True)
        os.kill(os.getpid(), signal.SIGKILL)
    _record(self, connection)


Repartitioner.record = _die_between_sending_and_committing


@app.handler("pay", key=lambda event: event.properties["card"], start="beginning", attempts=50, backoff="20ms")
def watch(event, ctx):
    ctx.state.setdefault("timers" if ctx.timer else "events", []).append(
        [event.user_id, number := event.properties["n"]]
    )
    if not ctx.timer:
        ctx.emit({"n": number}, topic=os.environ["OUTPUT"])
        if number % 10 == 0:
            ctx.schedule(f"timer-{number}", after=0, properties={"n": number})
    if random.random() < 0.03:
        raise OSError("flaky")
