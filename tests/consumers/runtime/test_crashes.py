import re
import signal
import sqlite3
import time
from contextlib import closing
from random import Random
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil
import pytest

from support import ROOT, oracle, wait_for, warm
from support.pipeline import committed, drain, has_counted, stored_counters
from support.postgres import Postgres
from support.traffic import Traffic

FREEZING = [warm.PYTHON, str(ROOT / "tests/support/freezing_worker.py")]


def wait_for_progress(settings):
    before = committed(settings)
    wait_for(lambda: committed(settings) > before)


def assert_exact(settings, log):
    wait_for(lambda: has_counted(settings, len(log)))
    assert committed(settings) == len(log)
    assert stored_counters(settings) == oracle.count(log)


def test_workers_killed_at_random_moments_leave_exact_numbers(settings, spawn):
    settings = settings.replace(worker={"batch_size": 150})
    random = Random(3)
    with Traffic(settings) as traffic:
        workers = [spawn(settings, "work", "metrics") for _ in range(2)]
        for _ in range(8):
            wait_for_progress(settings)
            time.sleep(random.uniform(0, 0.5))  # To land anywhere between two commits.
            victim = workers.pop(0)
            assert victim.poll() is None
            victim.kill()
            workers.append(spawn(settings, "work", "metrics"))
    assert_exact(settings, traffic.log)


@pytest.mark.parametrize(
    ("where", "database"), [("inside", "sqlite"), ("inside", "postgresql"), ("before", "postgresql")]
)
def test_a_worker_frozen_until_its_partitions_have_moved_does_no_harm(settings, spawn, where, database):
    settings = settings.replace(store={"connect_timeout": "2s", "statement_timeout": "5s"})
    with Traffic(settings) as traffic:
        frozen = spawn(settings, where, "work", "metrics", program=FREEZING)
        wait_for(lambda: psutil.Process(frozen.pid).status() == psutil.STATUS_STOPPED)
        other = spawn(settings, "work", "metrics")
        wait_for(lambda: "Reading partitions 0, 1, 2, 3" in other.log())
        if (where, database) == ("inside", "sqlite"):  # No timeout frees SQLite's lock, so the other can only wait.
            wait_for(lambda: "database is locked" in other.log())
        else:
            wait_for_progress(settings)
        frozen.send_signal(signal.SIGCONT)
        wait_for(lambda: frozen.log().count("Reading partitions") > 1)
        wait_for_progress(settings)
    assert_exact(settings, traffic.log)
    assert (frozen.poll(), other.poll()) == (None, None)
    if where == "before":
        assert "Reading the offsets again" in frozen.log()


def test_three_workers_join_leave_and_die_through_a_database_restart(settings, spawn):
    with Postgres() as server:
        settings = settings.replace(store={"url": server.url}, worker={"batch_size": 150})
        with Traffic(settings) as traffic:
            leaving, killed, lasting = (spawn(settings, "work", "metrics") for _ in range(3))
            wait_for(lambda: all("Reading partitions" in worker.log() for worker in (leaving, killed, lasting)))
            wait_for_progress(settings)
            server.crash()
            wait_for(lambda: "is not available" in lasting.log())
            killed.kill()
            joining = spawn(settings, "work", "metrics")
            address = wait_for(lambda: "is not available" in joining.log() and re.search(r"http://\S+", lasting.log()))[
                0
            ]
            with pytest.raises(HTTPError, match="503"):
                urlopen(f"{address}/health/ready")
            assert urlopen(f"{address}/health/live").status == 200
            server.start()
            wait_for(lambda: "Reading partitions" in joining.log())
            wait_for_progress(settings)
            leaving.terminate()
            assert leaving.wait(60) == 0
            last = spawn(settings, "work", "metrics")
            wait_for(lambda: "Reading partitions" in last.log())
            wait_for_progress(settings)
            joining.kill()
            server.crash()
            server.start()
            wait_for_progress(settings)
        assert_exact(settings, traffic.log)
        assert (lasting.poll(), last.poll()) == (None, None)
        assert "secret" not in lasting.log()


def test_a_backup_made_under_traffic_is_restored_to_the_same_numbers(settings, spawn, tmp_path):
    with Traffic(settings) as traffic:
        worker = spawn(settings, "work", "metrics")
        wait_for_progress(settings)
        with closing(sqlite3.connect(settings.data_dir / "store.db")) as live:
            live.execute("VACUUM INTO 'backup.db'")
        wait_for_progress(settings)
    worker.terminate()
    worker.wait()
    restored = settings.replace(store={"url": f"sqlite:///{tmp_path}/backup.db"})
    assert 0 < committed(restored) < committed(settings)
    drain(restored)
    assert_exact(restored, traffic.log)
