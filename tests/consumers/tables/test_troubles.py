"""Builds that are stopped, that fail or that meet something else, and events that are out of the ordinary."""

import shutil
import threading
import time
from datetime import timedelta
from pathlib import Path
from random import Random

import duckdb
import polars as pl
import pytest

from clickstream.analytics import explore, sql
from clickstream.common.times import DAY, HOUR, MINUTE, now_ms
from clickstream.consumers.archive import table, tails
from clickstream.consumers.archive.contents import contents_of
from clickstream.consumers.archive.purging import purge
from clickstream.consumers.archive.rewriting import Selection, rewrite
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.archive.upkeep import keep_up, upkeep
from clickstream.consumers.runtime.positions import Move
from clickstream.consumers.tables import building, clean, steps
from clickstream.consumers.tables.ledger import Book, Part, read_ledger
from clickstream.consumers.tables.parts import to_merge
from clickstream.consumers.tables.reading import scratch_folder
from clickstream.consumers.tables.status import list_tables
from clickstream.schemas.values import END_OF_TIME
from support import on_both_storages
from support.archive import stored_bytes, write_archive
from support.people import START
from support.tables import build, published, queried, without_tables

pytestmark = pytest.mark.slow

NEVER = threading.Event()


class Killed(BaseException):
    pass


def event(user, after=0, **fields):
    return {"user_id": user, "event_id": f"{user}-{after}", "timestamp": START + after} | fields


def before(monkeypatch, owner, name, action, call=1):
    """Do this once, just before that call of the function."""
    original, calls = getattr(owner, name), []

    def hooked(*arguments, **options):
        calls.append(None)
        if len(calls) == call:
            action()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, hooked)


def raising(error):
    def fail():
        raise error

    return fail


def assert_as_raw(settings):
    found = queried(settings)
    with without_tables():
        assert found == queried(settings)


def erase(settings, user):
    rewrite(settings, Selection(["user_id"], lambda rows: rows["user_id"] == user))
    purge(settings)
    building.purge_tables(settings, NEVER)


@pytest.fixture
def worker(offline):
    return offline.replace(archive={"tables_every": "1ms", "upkeep_every": "1ms"})


def test_ids_that_differ_in_every_eighth_byte_stay_apart(offline):
    ids = [f"shop-{shop:03}-user{user:03}" for shop in range(40) for user in range(40)]
    assert duckdb.execute("SELECT count(DISTINCT hash(id)) FROM unnest(?) t(id)", [ids]).fetchall() != [(1600,)]
    write_archive(offline, [event(user, partition=0) for user in ids])
    totals = explore(offline)["totals"]
    assert (totals["users"], totals["sessions"]) == (1600, 1600)


def test_a_users_sql_can_make_tables_of_any_name(offline):
    write_archive(offline, [event("ann")])
    made = "".join(f"CREATE TABLE {name} AS SELECT 1 AS n;" for name in ("owners", "links", "changes", "backlog"))
    assert sql(offline, f"{made} SELECT n, person_id, events FROM owners, events JOIN sessions USING (person_id)") == [
        {"n": 1, "person_id": "ann", "events": 1}
    ]
    assert {"events", "sessions", "all_records"} <= {row["name"] for row in sql(offline, "SHOW TABLES")}


def test_the_first_and_the_last_instants_are_built(offline):
    for after in (0, 1):
        write_archive(offline, [event("ann", at - START + after) for at in (0, END_OF_TIME - 2)])
        assert_as_raw(offline)
        build(offline)
    assert [row["events"] for row in published(offline, "sessions")] == [2, 2]


def test_outdated_files_in_a_folder_that_duckdb_would_misread_give_what_upkeep_makes_of_them(worker, tmp_path):
    old = worker.replace(data_dir=tmp_path / "it's day=*")
    settings = old.replace(ignored_referrers=["blog.example"])
    for after in (MINUTE, 0):
        visit = event("phone", after, anonymous_id="phone", referrer="https://blog.example/")
        write_archive(old, [visit, visit, event("ann", after + 2 * MINUTE, anonymous_id="phone")])
        build(settings)
    assert upkeep(settings, NEVER)
    assert_as_raw(settings)
    assert [(row["channel"], row["events"]) for row in published(settings, "sessions")] == [("Direct", 4)]


def test_wide_records_are_not_held_in_memory(offline, monkeypatch):
    write_archive(offline, [event("ann", properties=f'"{"x" * 5000}"')])
    held, find = [], clean.Clean._find_duplicates
    monkeypatch.setattr(clean.Clean, "_find_duplicates", lambda self, new: (held.append(self._held), find(self, new)))
    for most in (10_000, 1000):
        monkeypatch.setattr(clean, "_HELD_BYTES", most)
        assert explore(offline)["totals"]["events"] == 1
    assert held == ["backlog", None]


@on_both_storages
def test_a_file_is_stored_in_pieces(offline, monkeypatch):
    monkeypatch.setattr(table, "_CHUNK", 1000)
    write_archive(offline, [event("ann", properties=(wide := f'"{Random(0).randbytes(5000).hex()}"'))])
    build(offline)
    assert [row["properties"] for row in published(offline, "events")] == [wide]


def test_files_of_few_but_wide_events_are_not_merged_without_end():
    small, large = ([Part(f"events/{n}", size, 100, 0, 0, "2025-10-01", 0) for n in range(8)] for size in (1, 1 << 25))
    assert (list(to_merge(small)), list(to_merge(large))) == ([small], [])


def test_a_copy_counts_once_its_original_has_expired_unbuilt(worker, monkeypatch):
    write_archive(worker, [event("ann", after, event_id="same") for after in (DAY - MINUTE, DAY + MINUTE)])
    monkeypatch.setattr(building, "STEP_ROWS", 1)
    before(monkeypatch, steps.Step, "take_in", raising(Killed), call=2)
    with pytest.raises(Killed):
        build(worker)
    upkeep(worker.replace(archive={"expire_after": timedelta(milliseconds=now_ms() - START - DAY - HOUR)}), NEVER)
    assert explore(worker)["totals"]["events"] == 1
    build(worker)
    assert len(published(worker, "events")) == 1


def test_a_build_in_the_middle_of_setting_a_lost_tail_apart_does_not_stand(offline, monkeypatch):
    write_archive(offline, [event(user, partition=0) for user in ("ann", "lost")])
    end = contents_of(Archive(offline).open()).positions[0]
    before(monkeypatch, tails, "commit_files", lambda: build(offline))
    tails.set_tails_apart(offline, [Move(0, end, end._replace(offset=1))], -1, {0: 1}, now_ms())
    write_archive(offline, [event("bob", partition=0)])
    assert sorted(row["user_id"] for row in queried(offline)["events"]) == ["ann", "bob", "lost"]


def test_the_list_says_what_other_tools_find(offline, monkeypatch):
    write_archive(offline, [event("ann")])
    build(offline)
    write_archive(offline, [event("bob")])
    for step, expected in (("tidy", [(1, 1)] * 3), ("make_people", [(2, 0), (2, 0), (1, 1)])):
        before(monkeypatch, steps.Step, step, raising(Killed))
        with pytest.raises(Killed):
            build(offline)
        listed = list_tables(offline)
        assert [(row["rows"], row["behind"]) for row in listed] == expected
        assert [len(published(offline, row["name"])) for row in listed] == [rows for rows, _ in expected]


def test_a_worker_outlives_any_failure_of_a_build(worker, monkeypatch, caplog):
    write_archive(worker, [event("ann")])
    before(monkeypatch, steps.Step, "take_in", raising(duckdb.InternalException("Unforeseen")))
    assert not building.build_if_due(worker, NEVER) and "Unforeseen" in caplog.text


def test_a_worker_outlives_any_failure_of_its_upkeep(worker, monkeypatch):
    stop = threading.Event()
    before(monkeypatch, Archive, "open", stop.set, call=1)
    before(monkeypatch, Archive, "open", raising(ValueError("Unforeseen")))
    keep_up(worker, stop)
    assert stop.is_set()


def test_a_stopped_build_does_not_put_off_the_next(worker, monkeypatch):
    write_archive(worker, [event("ann")])
    monkeypatch.setattr(building, "_lease", lambda settings: HOUR)
    stop = threading.Event()
    before(monkeypatch, steps.Step, "take_in", lambda: (stop.set(), raising(duckdb.InterruptException())()))
    assert not building.build_if_due(worker, stop)
    assert building.build_if_due(worker, NEVER)


def test_a_builder_shows_that_it_is_at_work_during_a_long_step(worker, monkeypatch):
    def wait_for_a_sign():
        first, deadline = Book(Archive(worker)).busy_at, time.monotonic() + 30
        while Book(Archive(worker)).busy_at == first:
            assert time.monotonic() < deadline
            time.sleep(0.1)

    write_archive(worker, [event("ann")])
    before(monkeypatch, steps.Step, "take_in", wait_for_a_sign)
    assert building.build_if_due(worker, NEVER)


def test_a_build_that_is_overtaken_waits_for_its_rival(offline, monkeypatch):
    write_archive(offline, [event("ann")])
    rival, stop, seen = [], threading.Event(), []

    def take_over():
        rival.append(Book(Archive(offline)))
        rival[0].mark_busy(now_ms())

    def wait(seconds):
        seen.append(rival[0].check())  # It raises if the build has taken over again.
        if len(seen) == 3:
            rival[0].mark_busy(0)

    before(monkeypatch, steps.Step, "take_in", take_over)
    monkeypatch.setattr(stop, "wait", wait)
    building.build(offline, stop)
    assert len(seen) == 3 and len(published(offline, "events")) == 1


def test_a_worker_that_erase_overtakes_writes_nothing_more(worker, monkeypatch):
    write_archive(worker, [event("ann"), event("forgotten")])
    monkeypatch.setattr(building.Writer, "abandon", lambda writer: None)  # As if it were killed.
    before(monkeypatch, steps.Step, "_store_sessions", lambda: erase(worker, "forgotten"))
    assert not building.build_if_due(worker, NEVER)
    assert b"forgotten" not in stored_bytes(worker) and len(published(worker, "events")) == 1


def test_erase_deletes_the_files_that_a_fast_clock_has_retired(offline, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(building, "now_ms", lambda: now_ms() + HOUR)
        for after in (0, MINUTE):
            write_archive(offline, [event("ann", after), event("forgotten", after)])
            build(offline)
    erase(offline, "forgotten")
    assert b"forgotten" not in stored_bytes(offline)


def test_erase_deletes_tables_that_have_outlived_their_archive(offline):
    write_archive(offline, [event("forgotten")])
    build(offline)
    for folder in Path(Archive(offline).name).iterdir():
        if folder.name != "_tables":
            shutil.rmtree(folder)
    erase(offline, "forgotten")
    assert b"forgotten" not in stored_bytes(offline)


def test_deleting_the_tables_during_a_build_loses_nothing(worker, monkeypatch):
    write_archive(worker, [event("ann")])
    before(monkeypatch, steps.Step, "_store_sessions", lambda: shutil.rmtree(Path(Archive(worker).name, "_tables")))
    building.build_if_due(worker, NEVER)
    assert explore(worker)["totals"]["events"] == 1
    build(worker)
    assert len(published(worker, "events")) == 1


def test_a_killed_builds_scratch_folder_is_deleted_and_one_in_use_is_not(offline):
    with scratch_folder(offline) as folder:
        Path(folder, "part.parquet").write_text("rows")
        shutil.copytree(folder, f"{folder}-of-the-dead")
        explore(offline)
        assert list(Path(folder).parent.glob("*/part.parquet")) == [Path(folder, "part.parquet")]


def test_a_pair_that_each_build_meets_again_is_kept_once_for_its_day(worker, monkeypatch):
    monkeypatch.setattr(steps, "to_merge", lambda parts: [parts] if parts[1:] else [])
    for after in (2 * MINUTE, MINUTE):
        write_archive(worker, [event("ann", after, anonymous_id="phone")])
        build(worker)
    (part,) = read_ledger(Archive(worker)).of("sign_ins")
    seen = pl.read_parquet(Path(Archive(worker).name, "_tables", part.path))["seen"]
    assert seen.dt.epoch("ms").to_list() == [START + MINUTE]
