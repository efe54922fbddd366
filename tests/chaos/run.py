"""One run: traffic and faults, then healing, then the checker."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from random import Random
from typing import NamedTuple

from support.pipeline import cli

from . import evidence
from .checker import check
from .clients import Clients
from .faults import FAULTS, Scene
from .system import STORES, Stuck, running_system


class Result(NamedTuple):
    history: list
    faults: list
    recoveries: list
    """For each round, the names of its faults and the seconds to recover."""
    anomalies: dict


def run(folder, seed, store, rounds, required, seconds=0, sabotage=None):
    """Runs the first `required` rounds, and further ones until `seconds` have passed."""
    faults, recoveries, began = [], [], time.monotonic()

    def say(text):
        line = f"{time.monotonic() - began:6.1f} s  {text}"
        print(line, flush=True)
        with (folder / "faults.log").open("a") as log:
            print(time.strftime("%X"), line, file=log)

    say(f"Seed {seed}: starting {STORES[store][1]} broker(s), {store} and the pipeline in {folder}")
    with running_system(folder, store, sabotage) as system:
        clients = Clients(system, seed)
        try:
            with clients.sending():
                _recover(system, clients)
                end = time.monotonic() + seconds
                for number, steps in enumerate(rounds):
                    if number >= required and time.monotonic() > end:
                        break
                    say(" + ".join(names := [step.fault for step in steps]))
                    faults += names
                    _inflict(system, clients, steps)
                    recoveries.append((names, _recover(system, clients)))
                    say(f"    recovered in {recoveries[-1][1]:.1f} s")
                _let_tables_fall_behind(system)
            say("Checking")
            found = _gather(system, is_replayed="replay" in faults)
            (folder / "evidence.json").write_text(json.dumps(found))
            anomalies = check(clients.history, found)
        except Stuck as error:
            anomalies = {"no recovery": [str(error)]}
        finally:
            (folder / "history.jsonl").write_text("".join(f"{json.dumps(send)}\n" for send in clients.history))
        crashed = system.fleet.crashes + evidence.dead_builders(folder)
        crashes = {"crashed": crashed} if crashed else {}
        say("Stopping")
    return Result(clients.history, faults, recoveries, anomalies | crashes)


def _inflict(system, clients, steps):
    def play(step):
        system.sleep(step.delay)
        FAULTS[step.fault].cause(Scene(system, clients, Random(step.seed), step.seconds))

    with ThreadPoolExecutor(len(steps)) as pool:
        try:
            for future in as_completed([pool.submit(play, step) for step in steps]):
                future.result()
        except BaseException:
            system.halted.set()
            raise


def _recover(system, clients):
    """The seconds from now until the pipeline is whole and has caught up, as docs/chaos.md defines it."""
    began, ways = time.monotonic(), {"producer", "outbox", "bridge", *system.collectors}
    system.wait("every way in to acknowledge", lambda: clients.acknowledged_since(began) == ways)
    system.wait("all replicas to be in sync", system.is_in_sync)
    system.wait_until_sent()
    system.wait_until_read()
    return time.monotonic() - began


def _let_tables_fall_behind(system):
    """So that a query has to add newer rows, and the last build has work to do."""
    system.wait_until_built()
    (system.folder / "no-builds").touch()
    system.sleep(3)


def _around_last_build(system):
    folder, before, after = system.folder / "archive", "before the last build", "after the last build"
    tables, queries = [*system.tables_seen, (before, evidence.read_tables(folder))], [(before, system.query_tables())]
    cli(system.direct, "tables", "build")
    tables.append((after, evidence.read_tables(folder, has_all=True)))
    return {"tables": tables, "queries": [*queries, (after, system.query_tables())]}


def _gather(system, is_replayed):
    system.wait_until_sent()
    for process in [system.fleet.end(name, signal.SIGKILL) for name in system.collectors]:
        process.wait()
    while True:
        ends = system.wait_until_idle()
        found = {
            "stats": {"stats": system.read_stats()},
            "topics": system.read_topics(),
            "lost_tail": system.lost_tail,
            "archive": evidence.read_archive(system.folder / "archive"),
            **_around_last_build(system),
            **evidence.read_databases(system.database.query),
            **evidence.read_logs(system.folder),
        }
        if is_replayed:  # A replay would hide any wrong count from before it.
            system.wait("the earlier numbers", partial(_revert, system))
            found["stats"]["stats from before the replay"] = system.read_stats()
        if system.end_offsets() == ends:  # Or a copy that a collector gave up on has only just arrived.
            return found


def _revert(system):
    try:
        return cli(system.direct, "replay", "--revert")
    except AssertionError as error:
        if "Kafka" not in str(error) or "Traceback" in str(error):
            raise
