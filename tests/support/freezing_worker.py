"""A worker that sends itself SIGSTOP at its third commit.

The metrics' stops `inside` the transaction or `before` it, and the archive's when it has `compared` the offsets.
"""

import itertools
import signal
import sys
import threading

from clickstream.admin.cli import main
from clickstream.consumers.archive import files as archive
from clickstream.consumers.metrics import counting_projection
from clickstream.consumers.metrics import projection as metrics

places = {
    "inside": (counting_projection, "add_counters"),
    "before": (metrics, "count_batch"),
    "compared": (archive, "moving"),
}
projection, name = places[sys.argv.pop(1)]
original, calls = getattr(projection, name), itertools.count(1)


def freezing(*arguments):
    result = original(*arguments)
    if threading.current_thread() is threading.main_thread() and next(calls) == 3:  # Upkeep commits too.
        signal.raise_signal(signal.SIGSTOP)
    return result


setattr(projection, name, freezing)
main()
