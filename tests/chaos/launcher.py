"""The product's command line, after a sabotage if one is named, with a way to stop a worker at its worst moment.

A SIGSTOP from outside nearly always finds a worker idle. So the first worker to see a file named after a moment
takes that file, and sends the signal to itself.
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

from clickstream.admin.cli import main

from .sabotage import SABOTAGES

# The metrics stop between counting and their transaction, the archive between comparing offsets and writing, and a
# bridge between sending and moving its offsets. A build of the tables stops when it has written files, when it has
# saved them in its ledger, or when it has published a table.
_MOMENTS = {
    "metrics": {"metrics": ("metrics.projection", "count_batch")},
    "archive": {
        "archive": ("archive.files", "moving"),
        "written": ("tables.steps:Step", "take_in"),
        "saved": ("tables.building:_Build", "_step"),
        "published": ("tables.building", "publish"),
    },
    "bridge": {"bridge": ("runtime.forwarding:Forwarder", "_send")},
}


def _stop_on_request(moment, owner, name):
    module = resolve_name(f"clickstream.consumers.{owner}")
    original = getattr(module, name)

    def stopping(*arguments, **options):
        result = original(*arguments, **options)
        with suppress(FileNotFoundError):
            Path(f"stop-{moment}").unlink()
            signal.raise_signal(signal.SIGSTOP)  # Sent to the process, it would let this thread run on a little.
        return result

    setattr(module, name, stopping)


def _end_builds_on_request():
    building = resolve_name("clickstream.consumers.tables.building")
    original = building.build_if_due
    building.build_if_due = lambda *arguments: not Path("no-builds").exists() and original(*arguments)


if __name__ == "__main__":
    # `main` sets these too, but only after the imports here.
    os.environ["POLARS_MAX_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if sabotage := sys.argv.pop(1):
        SABOTAGES[sabotage]()
    role = sys.argv[2] if sys.argv[1] == "work" else sys.argv[1]
    for moment, place in _MOMENTS.get(role, {}).items():
        _stop_on_request(moment, *place)
    if role == "archive":
        _end_builds_on_request()
    main()
