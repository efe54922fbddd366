"""The tests' PostgreSQL server, made durable, with its CPU time and its waits for locks."""

import re
import sys
from contextlib import suppress

import psutil
from harness import HERE

sys.path.append(str(HERE.parent / "tests"))
from support.postgres import Postgres, new_database


class Server(Postgres):
    # The last two log every wait for a lock that lasts a millisecond.
    options = "-c fsync=on -c synchronous_commit=on -c log_lock_waits=on -c deadlock_timeout=1ms"

    def new_database(self) -> str:
        return new_database(self.url)

    def cpu(self) -> float:
        """Seconds so far, of all its processes, also those that have ended."""
        server = psutil.Process(int((self._folder / "data" / "postmaster.pid").read_text().split()[0]))
        while True:
            with suppress(psutil.NoSuchProcess):
                children = server.children()
                seconds = sum(sum(process.cpu_times()[:4]) for process in (server, *children))
                if children == server.children():  # One that ends meanwhile may be counted twice, or not at all.
                    return seconds

    def lock_waits(self) -> list[tuple[str, float]]:
        """Each so far: the kind of lock, and the seconds."""
        found = re.findall(r"acquired (\w+ on [a-z]+).* after ([\d.]+) ms", (self._folder / "log").read_text())
        return [(kind, float(milliseconds) / 1000) for kind, milliseconds in found]
