"""The archive without Kafka."""

import os
import socket
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from random import Random
from uuid import uuid4

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError
from pyarrow.fs import FileSelector

from clickstream.analytics import sql
from clickstream.common import ClickstreamError
from clickstream.common.errors import Damaged, Unavailable
from clickstream.consumers.archive import log
from clickstream.consumers.archive import projection as module
from clickstream.consumers.archive import upkeep as upkeep_module
from clickstream.consumers.archive.contents import contents_of, set_properties
from clickstream.consumers.archive.files import commit_files, write_files
from clickstream.consumers.archive.projection import ArchiveProjection
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.archive.upkeep import upkeep
from clickstream.consumers.runtime.positions import Conflict
from support import on_both_storages, oracle, wait_for
from support.archive import archived, batch, write_archive
from support.traffic import NOON

DAY = 24 * oracle.HOUR
NEVER = threading.Event()


def events(count, start=NOON, step=1000, **fields):
    random = Random(start)
    return [oracle.random_event(random, start + index * step) | fields for index in range(count)]


@on_both_storages
def test_a_row_has_the_event_its_dimensions_and_its_position(offline):
    event = {"event_id": "e", "user_id": "ann", "timestamp": NOON + 1, "partition": 2, "user_agent": oracle.IPHONE}
    event |= {"url": "https://shop.example/a?utm_source=letter&utm_medium=email", "referrer": "https://blog.example/x"}
    write_archive(offline, [event | {"revenue": 9_999_999_999_999}, event | {"user_agent": oracle.GOOGLEBOT}])
    first, second = archived(offline)
    expected = {
        "timestamp": datetime(2026, 1, 1, 12, 0, 0, 1000, UTC),
        "revenue": Decimal("999999999.9999"),
        "referrer": "https://blog.example/x",
        "day": date(2026, 1, 1),
    }
    expected |= {"page": "/a", "referrer_host": "blog.example", "channel": "Email", "utm_campaign": "(none)"}
    expected |= {"os": "iOS", "device": "Mobile", "is_bot": False, "epoch": 0, "partition": 2, "offset": 0}
    assert {name: first[name] for name in expected} == expected
    assert (second["is_bot"], second["offset"]) == (True, 1)
    assert sql(offline, "SELECT count(*) AS n FROM events") == [{"n": 1}]
    (file,) = pa.table(Archive(offline).open().get_add_actions(flatten=True)).to_pylist()
    assert (file["min.timestamp"], file["max.offset"], file["num_records"]) == (first["timestamp"], 1, 2)


@on_both_storages
@pytest.mark.parametrize("rival_comes", ["before", "during"])
def test_of_two_writers_of_one_batch_only_one_commits(offline, monkeypatch, rival_comes):
    write_archive(offline, events(10))
    slow, rival = ArchiveProjection(offline), ArchiveProjection(offline)
    same = batch(slow.positions(), events(10, NOON + DAY))

    def overtaken(*arguments):
        monkeypatch.setattr(module, "write_files", write_files)
        rival.apply(*same)
        return write_files(*arguments)

    rival.apply(*same) if rival_comes == "before" else monkeypatch.setattr(module, "write_files", overtaken)
    with pytest.raises(Conflict):
        slow.apply(*same)
    assert len(archived(offline)) == 20 == sum(at.offset for at in slow.positions().values())


def test_a_commit_whose_answer_is_lost_is_not_made_again(offline, monkeypatch):
    write_archive(offline, events(10))
    projection = ArchiveProjection(offline)
    same = batch(projection.positions(), events(10, NOON + DAY))

    def unanswered(*arguments, **options):
        commit(*arguments, **options)
        raise OSError("connection reset")

    commit = DeltaTable.create_write_transaction
    monkeypatch.setattr(DeltaTable, "create_write_transaction", unanswered)
    with pytest.raises(Unavailable, match="connection reset"):
        projection.apply(*same)
    with pytest.raises(Conflict):
        projection.apply(*same)
    assert len(archived(offline)) == 20


@on_both_storages
def test_writers_go_on_beside_upkeep_which_falls_to_one_worker(offline):
    offline, today = offline.replace(archive={"expire_after": "30d"}), int(time.time()) * 1000 // DAY * DAY

    def write(partition):
        for step in range(6):
            write_archive(offline, events(2, today - 40 * DAY + step, 40 * DAY, partition=partition))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(2)))  # They also race to make the table.
        set_properties(Archive(offline).open(), {"clickstream.upkeep_at": "0"})
        writers = [pool.submit(write, partition) for partition in range(2)]
        assert sorted(pool.map(lambda _: upkeep(offline, NEVER), range(3))) == [False, False, True]
        for writer in writers:
            writer.result()
    assert upkeep(offline.replace(archive={"upkeep_every": "1ms"}), NEVER)
    assert [(row["partition"], row["offset"]) for row in archived(offline)] == [
        (partition, offset) for partition in range(2) for offset in range(1, 24, 2)
    ]
    table = Archive(offline).open()
    assert len(table.file_uris()) == 1
    assert [at.offset for at in contents_of(table).positions.values()] == [24, 24]


@on_both_storages
def test_of_workers_that_make_the_table_at_once_only_one_does(offline, monkeypatch):
    """A second making would reset the table's properties, and with them the partitions that have offsets."""
    create, together = DeltaTable.create, threading.Barrier(4)

    def create_together(*given, **options):
        together.wait(60)
        return create(*given, **options)

    monkeypatch.setattr(DeltaTable, "create", create_together)
    for race in range(10):
        settings = offline.replace(archive={"url": f"{Archive(offline).name}/{race}"})
        with ThreadPoolExecutor(4) as pool:
            tables = list(pool.map(Archive.open_to_write, map(Archive, [settings] * 4)))
        assert [table.version() for table in tables] == [0] * 4


def test_upkeep_clears_litter_and_old_log_and_no_user_is_named_in_the_log(offline):
    for step in range(3):
        write_archive(offline, events(5, NOON + step, user_id="ann-the-user"))
    folder, table = Path(Archive(offline).name), Archive(offline).open()
    assert not any(b"ann-the-user" in file.read_bytes() for file in (folder / "_delta_log").iterdir())
    positions, litter = contents_of(table).positions, folder / f"day=2026-01-01/part-{uuid4()}.zstd.parquet"
    litter.write_bytes(b"x")
    table.create_checkpoint()
    for file in folder.rglob("*"):
        os.utime(file, (0, 0))
    assert not upkeep(offline, NEVER)
    assert upkeep(offline.replace(archive={"upkeep_every": "1ms"}), NEVER)
    assert not litter.exists()
    assert not (folder / "_delta_log" / f"{1:020}.json").exists()
    assert (len(archived(offline)), ArchiveProjection(offline).positions()) == (15, positions)


def logged(settings):
    """The versions that have a file in the log."""
    found = Archive(settings).files.get_file_info(FileSelector(log.LOG))
    return sorted({int(file.base_name[:20]) for file in found if file.base_name[0].isdigit()})


@on_both_storages
def test_the_log_keeps_its_last_versions_and_a_writer_from_before_them_commits_nothing(offline, monkeypatch):
    monkeypatch.setattr(log, "KEPT_VERSIONS", 4)
    offline = offline.replace(archive={"upkeep_every": "1ms"})
    write_archive(offline, events(4, partition=0))
    idle, stale = ArchiveProjection(offline), Archive(offline).open()
    rows, moves = batch(idle.positions(), events(4, NOON + 1, partition=0))
    for step in range(1, 5):
        write_archive(offline, events(4, NOON + step, partition=0))
        assert upkeep(offline, NEVER)
    archive, versions = Archive(offline), logged(offline)
    assert stale.version() + 1 < versions[0] <= versions[-1] - 4 and len(versions) <= 8
    assert DeltaTable(archive.name, versions[0], archive.options).file_uris()
    with pytest.raises(DeltaError):
        commit_files(stale, [], moves)
    with pytest.raises(Conflict):
        idle.apply(rows, moves)
    assert (logged(offline), len(archived(offline)), idle.positions()[0].offset) == (versions, 20, 20)


@pytest.mark.parametrize("storage", ["s3"])
def test_an_empty_entry_is_not_cleaned_away(offline, monkeypatch):
    monkeypatch.setattr(log, "KEPT_VERSIONS", 0)
    for step in range(2):
        write_archive(offline, events(1, NOON + step))
    Archive(offline).write(log.entry_name(logged(offline)[-1]), b"")
    with pytest.raises(Damaged):
        upkeep(offline.replace(archive={"upkeep_every": "1ms"}), NEVER)
    assert logged(offline)[0] == 0


def put(settings, *names):
    for name in names:
        with Archive(settings).files.open_output_stream(name, buffer_size=100) as stream:
            stream.write(b"theirs")


def files_of(settings):
    found = Archive(settings).files.get_file_info(FileSelector("", recursive=True))
    return {entry.path for entry in found if entry.is_file and not entry.path.startswith("_delta_log/")}


@on_both_storages
@pytest.mark.parametrize("name", ["notes.txt", "photos/2025/cat.jpg", ".git/config"])
def test_no_table_is_made_among_other_files(offline, name):
    put(offline, name)
    with pytest.raises(ClickstreamError, match=f"is not empty: it has '{name.split('/')[0]}'"):
        ArchiveProjection(offline)
    assert Archive(offline).open() is None
    assert files_of(offline) == {name}


def test_a_new_volume_counts_as_empty(offline, tmp_path):
    (tmp_path / "volume/lost+found").mkdir(parents=True)
    offline = offline.replace(archive={"url": str(tmp_path / "volume")})
    write_archive(offline, events(1))
    assert len(archived(offline)) == 1


@on_both_storages
def test_upkeep_deletes_what_the_archive_wrote_and_nothing_else(offline):
    offline = offline.replace(archive={"upkeep_every": "1ms"})
    write_archive(offline, events(1))
    set_properties(Archive(offline).open(), {"delta.deletedFileRetentionDuration": "interval 0 seconds"})
    ours = f"day=2026-01-01/part-{uuid4()}.zstd.parquet"
    theirs = {"notes.txt", "photos/cat.jpg", "export.parquet", "day=2026-01-01/mine.parquet", f"other-archive/{ours}"}
    put(offline, ours, *theirs)
    for step in (1, 2):  # The second round replaces a file that Delta's compaction wrote.
        write_archive(offline, events(1, NOON + step))
        assert upkeep(offline, NEVER)
    (compacted,) = pa.table(Archive(offline).open().get_add_actions())["path"].to_pylist()
    wait_for(lambda: upkeep(offline, NEVER) and files_of(offline) <= {*theirs, compacted}, 20)
    assert files_of(offline) == {*theirs, compacted}
    assert len(archived(offline)) == 3


def test_a_table_that_is_not_this_archive_is_left_alone(offline, tmp_path):
    write_deltalake(tmp_path / "other", pa.table({"a": [1]}))
    with pytest.raises(ClickstreamError, match="not an archive of ours"):
        ArchiveProjection(offline.replace(archive={"url": str(tmp_path / "other")}))
    for name in ("a[1]", "a%20b"):
        with pytest.raises(ClickstreamError, match="Delta cannot take"):
            ArchiveProjection(offline.replace(archive={"url": str(tmp_path / name)}))
    ours = offline.replace(archive={"url": str(tmp_path / "caf\u00e9 #1")})
    write_archive(ours, events(1))
    assert len(archived(ours)) == 1 and (tmp_path / "caf\u00e9 #1/_delta_log").is_dir()
    with pytest.raises(ClickstreamError, match="of the topic website-clicks, not other"):
        ArchiveProjection(ours.replace(topic={"name": "other"}))
    set_properties(Archive(ours).open(), {"clickstream.format": "2"})
    with pytest.raises(ClickstreamError, match="Upgrade"):
        ArchiveProjection(ours)


@pytest.mark.parametrize("storage", ["s3"])
def test_a_wrong_key_or_a_dead_server_is_named(offline):
    with pytest.raises(Unavailable, match=r"SignatureDoesNotMatch|403"):
        ArchiveProjection(offline.replace(archive={"storage": {"aws_secret_access_key": "wrong"}}))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = {"aws_endpoint_url": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        with pytest.raises(Unavailable, match=r"archive\.storage"):
            ArchiveProjection(offline.replace(archive={"storage": dead}))


def test_all_that_a_commit_or_upkeep_wrote_is_on_disk_before_it_counts(offline, monkeypatch):
    folder, synced, fsync = Path(Archive(offline).name), {}, os.fsync

    def contents(file, found):
        return set(os.listdir(file)) if stat.S_ISDIR(found.st_mode) else found.st_size  # noqa: PTH208

    def unsynced():
        found = {path: path.stat() for path in (folder, *folder.rglob("*"))}
        return [path for path, its in found.items() if synced.get(its.st_ino) != contents(path, its)]

    def remember(descriptor):
        fsync(descriptor)
        synced[os.fstat(descriptor).st_ino] = contents(descriptor, os.fstat(descriptor))

    monkeypatch.setattr(os, "fsync", remember)
    projection = ArchiveProjection(offline)
    for step in range(21):  # Past a checkpoint.
        projection.apply(*batch(projection.positions(), events(2, NOON + step, DAY)))
        assert not unsynced()
    assert list(folder.rglob("*.checkpoint.parquet"))
    at_vacuum = []
    monkeypatch.setattr(upkeep_module, "remove_unused_files", lambda *_: at_vacuum.append(unsynced()))
    assert upkeep(offline.replace(archive={"upkeep_every": "1ms"}), NEVER)
    assert (at_vacuum, unsynced(), len(Archive(offline).open().file_uris())) == ([[]], [], 2)


def test_many_days_are_compacted_in_one_commit_but_for_one_that_cannot_be_read(offline):
    for step in range(2):
        write_archive(offline, events(30, NOON + step, DAY))
    table, before = Archive(offline).open(), archived(offline)
    bad = Path(min(table.file_uris()))
    whole = bad.read_bytes()
    bad.write_bytes(bytes(1000) + whole[1000:])
    assert upkeep(offline.replace(archive={"upkeep_every": "1ms"}), NEVER)
    bad.write_bytes(whole)
    after = Archive(offline).open()
    assert (after.version() - table.version(), len(after.file_uris())) == (2, 31)  # The other commit is its claim.
    assert archived(offline) == before
