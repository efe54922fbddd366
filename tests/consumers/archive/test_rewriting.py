"""Dropping and altering archived rows, and purging what held them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from uuid import uuid4

import polars as pl
import pytest

from clickstream.analytics.queries.engine import connect
from clickstream.common.errors import Damaged, Unavailable
from clickstream.consumers.archive import compaction, replacing
from clickstream.consumers.archive import projection as projection_module
from clickstream.consumers.archive.files import sizes, table_files, write_files
from clickstream.consumers.archive.log import read
from clickstream.consumers.archive.purging import purge
from clickstream.consumers.archive.rewriting import Selection, Touched, find_rows, rewrite, survey
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.archive.upkeep import upkeep
from support import on_both_storages, oracle
from support.archive import archived, stored_bytes, write_archive
from support.traffic import NOON

DAY = 24 * oracle.HOUR
MARKED = Selection(["user_id"], lambda rows: rows["user_id"] == "MARKER")


def events(count, start=NOON, **fields):
    random = Random(start)
    return [oracle.random_event(random, start + index * 1000) | fields for index in range(count)]


def fill(settings):
    """Four files in three days: two have the marked user among others, one has nobody else, and one does not."""
    write_archive(settings, events(5) + events(2, NOON + 7, user_id="MARKER") + events(5, NOON + DAY))
    write_archive(settings, events(1, NOON + 1_000_000, user_id="MARKER") + events(3, NOON + 9))
    write_archive(settings, events(2, NOON + 2 * DAY, user_id="MARKER"))
    return [row for row in archived(settings) if row["user_id"] != "MARKER"]


def paths(settings):
    return {file.path for file in table_files(Archive(settings).open())}


def keep_up(settings):
    assert upkeep(settings.replace(archive={"upkeep_every": "1ms"}), threading.Event())


@on_both_storages
def test_dropped_rows_are_in_no_byte_after_a_purge_and_other_peoples_files_stay(offline):
    kept, archive, told = fill(offline), Archive(offline), []
    before, touched = paths(offline), Touched(5, 3, frozenset({NOON, NOON + 900_000, NOON + 2 * DAY}))
    marked = read(archive.files, max(before))
    ours = f"day=2026-01-01/part-{uuid4()}.zstd.parquet"
    theirs = ["_damaged/notes.txt", "day=2026-01-01/mine.parquet", f"other/{ours}"]
    for name in (ours, f"_damaged/20260101T120000.000000/{ours}"):
        archive.write(name, marked)
    for name in theirs:
        archive.write(name, b"theirs")
    archive.open().create_checkpoint()

    assert (survey(offline, MARKED), paths(offline)) == (touched, before)
    assert pl.concat(find_rows(offline, MARKED, ["site", "day"])).shape == (5, 4)
    assert rewrite(offline, MARKED, before=lambda each: told.append((each, paths(offline)))) == touched
    assert told == [(touched, before)]
    assert (archived(offline), len(paths(offline)), len(paths(offline) & before)) == (kept, 3, 1)
    assert b"MARKER" in stored_bytes(offline)
    assert purge(offline) == (5, theirs)
    assert b"MARKER" not in stored_bytes(offline)
    assert (archived(offline), rewrite(offline, MARKED)) == (kept, Touched())
    assert sizes(archive).keys() > set(theirs)


def test_altered_rows_keep_their_order_and_get_their_dimensions_again(offline):
    urls = ["https://shop.example/a", "https://shop.example/secret?utm_source=secret", None]
    write_archive(offline, [event | {"url": urls[n % 3], "partition": 0} for n, event in enumerate(events(9))])
    expected = [
        row | {"url": "https://shop.example/b?utm_source=b", "page": "/b", "utm_source": "b"} if n % 3 == 1 else row
        for n, row in enumerate(archived(offline))
    ]
    secret = Selection(["url"], lambda rows: rows["url"].str.contains("secret"))
    assert (
        rewrite(offline, secret, lambda rows: rows.with_columns(pl.col("url").str.replace_all("secret", "b"))).rows == 3
    )
    purge(offline)
    assert Archive(offline).open().to_pyarrow_dataset().to_table().to_pylist() == expected
    assert b"secret" not in stored_bytes(offline)


def test_an_interrupted_rewrite_has_told_of_all_that_it_changed_and_resumes(offline, monkeypatch):
    monkeypatch.setattr(replacing, "_COMMIT_SECONDS", -1)
    kept, told = fill(offline), []

    def once(touched):
        if told:
            raise KeyboardInterrupt
        told.append(touched)

    with pytest.raises(KeyboardInterrupt):
        rewrite(offline, MARKED, before=once)
    assert survey(offline, MARKED).rows == 5 - told[0].rows == rewrite(offline, MARKED).rows
    assert archived(offline) == kept


@on_both_storages
@pytest.mark.parametrize("moment", ["before it reads", "after it has written"])
def test_a_compaction_in_flight_brings_no_row_back_and_adds_no_purged_file(offline, monkeypatch, moment):
    write_archive(offline, events(2, NOON + DAY + 5))  # Its day is merged too, and has no marked row.
    kept, merge, calls = fill(offline), compaction.merge, []

    def overtaken(*arguments):
        if len(arguments) > 5 or calls.append(0) or len(calls) < 2:
            return merge(*arguments)
        merged = merge(*arguments) if moment == "after it has written" else None
        rewrite(offline, MARKED), purge(offline)
        return merged or merge(*arguments)

    monkeypatch.setattr(compaction, "merge", overtaken)
    keep_up(offline)
    assert (len(calls), archived(offline)) == (2, kept)
    assert b"MARKER" not in stored_bytes(offline)


def test_a_compaction_that_writes_after_the_purge_deletes_its_file(offline, monkeypatch):
    kept, add_file = fill(offline), compaction.add_file

    def overtaken(*arguments):
        monkeypatch.undo()
        rewrite(offline, MARKED), purge(offline)
        return add_file(*arguments)

    monkeypatch.setattr(compaction, "add_file", overtaken)
    keep_up(offline)
    assert archived(offline) == kept
    assert b"MARKER" not in stored_bytes(offline)


def test_rows_that_compaction_moves_meanwhile_are_followed(offline):
    kept, rounds = fill(offline), []
    assert rewrite(offline, MARKED, before=lambda each: rounds.append(each.rows) or keep_up(offline)).rows == 5
    assert (rounds, archived(offline)) == ([5, 3], kept)


@on_both_storages
def test_a_writer_whose_file_is_purged_before_its_commit_writes_it_again(offline, monkeypatch):
    write_archive(offline, events(3))

    def overtaken(*arguments):
        monkeypatch.setattr(projection_module, "write_files", write_files)
        written = list(write_files(*arguments))
        assert purge(offline).files == 1
        return written

    monkeypatch.setattr(projection_module, "write_files", overtaken)
    write_archive(offline, events(4, NOON + 1))
    assert len(archived(offline)) == 7


def test_writers_upkeep_and_two_rewrites_run_side_by_side(offline):
    for step in range(4):
        write_archive(offline, [e | {"user_id": user} for user in "abc" for e in events(2, NOON + step % 2 * DAY)])

    def erase(user):
        rewrite(offline, Selection(["user_id"], lambda rows: rows["user_id"] == user))
        purge(offline)

    def write():
        for step in range(8):
            write_archive(offline, events(1, NOON + step, user_id="d"))

    with ThreadPoolExecutor(4) as pool:
        often = offline.replace(archive={"upkeep_every": "1ms"})
        jobs = [pool.submit(write), pool.submit(erase, "a"), pool.submit(erase, "b")]
        jobs.append(pool.submit(upkeep, often, threading.Event()))
        for job in jobs:
            job.result()
    assert sorted(row["user_id"] for row in archived(offline)) == ["c"] * 8 + ["d"] * 8


@on_both_storages
def test_a_query_that_loses_its_files_says_so(offline):
    fill(offline)
    with pytest.raises(Unavailable, match="rewritten while this query ran"), connect(offline) as connection:
        rewrite(offline, MARKED), purge(offline)
        connection.sql("SELECT count(DISTINCT user_id) FROM records").fetchall()


@pytest.mark.parametrize("spoil", [lambda data: data[:-9], lambda data: bytes(len(data) - 12) + data[-12:]])
def test_a_damaged_archive_is_refused(offline, spoil):
    fill(offline)
    bad = Path(Archive(offline).name, min(paths(offline)))
    bad.write_bytes(spoil(bad.read_bytes()))
    for step in (survey, rewrite):
        with pytest.raises(Damaged, match="clickstream recover"):
            step(offline, MARKED)
    bad.unlink()
    with pytest.raises(Damaged):
        purge(offline)


def test_no_archive_has_nothing_to_rewrite(offline):
    assert (survey(offline, MARKED), rewrite(offline, MARKED), purge(offline)) == (Touched(), Touched(), (0, []))
    assert not Path(Archive(offline).name).exists()
