"""Files of the archive that are cut short, and the way back."""

import logging
import shutil
import threading
from pathlib import Path
from random import Random

import pytest

from clickstream.admin.recover import archive as module
from clickstream.admin.recover.archive import find
from clickstream.analytics import export, sql
from clickstream.common.errors import Damaged
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.kafka.reading import read_records
from clickstream.consumers.archive.contents import contents_of, set_properties
from clickstream.consumers.archive.files import table_files
from clickstream.consumers.archive.projection import ArchiveProjection
from clickstream.consumers.archive.purging import purge
from clickstream.consumers.archive.removed import removed_positions
from clickstream.consumers.archive.rewriting import Selection, rewrite
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.archive.tails import set_tails_apart
from clickstream.consumers.archive.upkeep import upkeep
from clickstream.consumers.runtime.marks import mark_of
from clickstream.consumers.runtime.positions import Move, Position
from clickstream.schemas.wire.batch import decode_batch
from support import on_both_storages, oracle
from support.archive import archived, batch, write_archive
from support.pipeline import drain_archive, expire, read_topic, send, send_raw
from support.traffic import NOON

DAY = 24 * oracle.HOUR
CUTS = {
    "to nothing": lambda data: b"",
    "in half": lambda data: data[: len(data) // 2],
    "at a line's end": lambda data: data.rstrip().rpartition(b"\n")[0],
    "to blanks": lambda data: bytes(len(data)),
    "away": None,
}


def events(step):
    """Twenty, over two days."""
    random = Random(step)
    return [oracle.random_event(random, NOON + n % 2 * DAY + step * 1000 + n) for n in range(20)]


def commit(settings, step):
    """Send a batch with an unreadable record, and archive it in one commit. Returns that commit's entry and files."""
    send_raw(settings, [b"not an event"])
    send(settings, events(step))
    projection, cluster = ArchiveProjection(settings), Cluster(settings)
    topic, stored, before = cluster.topic(settings.topic.name), projection.positions(), paths(settings)
    ends = cluster.end_offsets(topic.name, topic.partitions)
    spans = {p: range(stored[p].offset if p in stored else 0, end) for p, end in ends.items()}
    moves = [Move(p, stored.get(p), Position(0, topic.id, end)) for p, end in ends.items()]
    projection.apply(decode_batch(list(read_records(settings, topic.name, spans))).events, moves)
    return newest_entry(settings), sorted(paths(settings) - before)


def paths(settings):
    return {file.path for file in table_files(Archive(settings).open())}


def newest_entry(settings):
    return f"_delta_log/{Archive(settings).open().version():020}.json"


def keep_up(settings):
    assert upkeep(settings.replace(archive={"upkeep_every": "1ms"}), threading.Event())


def cut(settings, name, how="in half"):
    """Returns what is left."""
    archive = Archive(settings)
    if CUTS[how] is None:
        return archive.files.delete_file(name)
    archive.write(name, left := CUTS[how](archive.files.open_input_file(name).read()))
    return left


def mend(settings, lost=None):
    (damage,) = find(settings)
    assert damage.lost == lost
    damage.mend()
    assert not list(find(settings))
    return damage


def state(settings):
    contents = contents_of(Archive(settings).open())
    return archived(settings), contents.positions, list(contents.gaps)


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("what", ["file", "middle entry", "last entry", "checkpoint", "first entry", "properties"])
def test_whatever_is_cut_is_named_kept_and_rebuilt(settings, what):
    _, (middle, (file, _)), (last, _) = (commit(settings, step) for step in range(3))
    if what == "checkpoint":
        Archive(settings).open().create_checkpoint()
    name = {
        "file": file,
        "middle entry": middle,
        "last entry": last,
        "checkpoint": last.replace("json", "checkpoint.parquet"),
        "first entry": f"_delta_log/{0:020}.json",
        "properties": f"_delta_log/{1:020}.json",
    }[what]
    whole, folder = state(settings), Path(Archive(settings).name)
    assert len(whole[0]) == 60 and not list(find(settings))
    shutil.copytree(folder, "whole")
    for how in CUTS if what in ("file", "middle entry", "checkpoint") else ["to nothing"]:
        shutil.rmtree(folder)
        shutil.copytree("whole", folder)
        left, before = cut(settings, name, how), snapshot(folder)
        with pytest.raises(Damaged, match=rf"{name} is cut short or missing.\nRun `clickstream recover`"):
            sql(settings, "SELECT count(DISTINCT event_id) FROM all_records")
        assert name in next(find(settings)).found
        assert snapshot(folder) == before
        mend(settings)
        assert state(settings) == whole, how
        assert [kept.read_bytes() for kept in folder.glob(f"_damaged/*/{name}")] == ([] if left is None else [left])


@on_both_storages
def test_what_kafka_no_longer_holds_is_named_and_becomes_gaps(settings):
    send(settings, [event | {"user_id": "ann", "timestamp": NOON} for event in events(0)])
    drain_archive(settings)
    rows, (file,) = archived(settings), paths(settings)
    partition = rows[0]["partition"]
    expire(settings, {partition: 7})
    cut(settings, file)
    with pytest.raises(Damaged):
        export(settings, "events.csv")
    lost = f"7 event(s) that Kafka no longer holds, at offsets 0 to 6 of partition {partition}."
    mend(settings, f"{lost} They will be recorded as gaps.")
    assert archived(settings) == rows[7:]
    assert state(settings)[2] == [(0, partition, 0, 7, NOON + 1)]


@on_both_storages
def test_a_lost_entrys_own_files_serve_where_kafka_cannot(settings):
    send(settings, events(0))
    drain_archive(settings)
    send(settings, events(1))
    drain_archive(settings)
    whole = state(settings)
    expire(settings)
    cut(settings, newest_entry(settings))
    with pytest.raises(Damaged):
        ArchiveProjection(settings)
    mend(settings)
    assert state(settings) == whole


def test_a_lost_compaction_leaves_no_row_twice(settings):
    commit(settings, 0), commit(settings, 1)
    keep_up(settings)
    compaction = newest_entry(settings)
    commit(settings, 2)
    keep_up(settings)
    whole, log = state(settings), Path(Archive(settings).name, "_delta_log")
    for checkpoint in log.glob("*checkpoint*"):
        checkpoint.unlink()
    cut(settings, compaction, "to nothing")
    mend(settings)
    assert state(settings) == whole


def test_the_only_checkpoint_is_rebuilt_from_the_files(settings):
    commit(settings, 0), commit(settings, 1)
    Archive(settings).open().create_checkpoint()
    whole, entry = state(settings), newest_entry(settings)
    for older in sorted(Path(Archive(settings).name).glob("_delta_log/*.json"))[:-1]:
        older.unlink()
    cut(settings, entry.replace("json", "checkpoint.parquet"))
    mend(settings)
    assert state(settings) == whole
    commit(settings, 2)
    assert len(archived(settings)) == 60


def test_an_interrupted_mending_leaves_the_archive_closed_and_is_finished_later(settings, monkeypatch):
    _, (middle, (file, _)), _ = (commit(settings, step) for step in range(3))
    whole = state(settings)
    cut(settings, middle), cut(settings, file)
    for step in ("rebuild", "reopen"):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(module, step, lambda *_: 1 / 0)
            next(find(settings)).mend()
        with pytest.raises(Damaged):
            archived(settings)
    mend(settings)
    assert state(settings) == whole


def test_rows_of_a_negative_epoch_are_not_looked_for_in_kafka(settings):
    frame, _ = batch({}, [event | {"partition": 0, "timestamp": NOON} for event in events(0)[:3]])
    ArchiveProjection(settings).apply(frame, [Move(0, None, Position(-1, "tail", 3))])
    (file,) = paths(settings)
    send(settings, events(0))
    projection, topic = ArchiveProjection(settings), Cluster(settings).topic(settings.topic.name)
    projection.apply(frame[:0], [Move(0, projection.positions()[0], Position(0, topic.id, 0))])
    cut(settings, file)
    (damage,) = find(settings)
    assert damage.lost.startswith(
        "3 event(s) that Kafka no longer holds, at offsets 0 to 2 of partition 0 in epoch -1."
    )
    damage.mend()
    assert not archived(settings) and [gap[:4] for gap in state(settings)[2] if gap.end] == [(-1, 0, 0, 3)]


def test_upkeep_goes_round_a_bad_file_and_spares_the_files_that_it_replaced(settings, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("clickstream"), "propagate", True)
    commit(settings, 0), commit(settings, 1)
    keep_up(settings)
    bad = min(paths(settings))
    commit(settings, 2), commit(settings, 3)
    whole = state(settings)
    cut(settings, bad)
    set_properties(Archive(settings).open(), {"delta.deletedFileRetentionDuration": "interval 0 seconds"})
    keep_up(settings)
    assert f"{bad} is cut short or missing.\nRun `clickstream recover`" in caplog.text
    assert len(paths(settings)) == 3
    assert len(list(Path(Archive(settings).name).glob("day=2026-01-02/*"))) < 6
    expire(settings)
    mend(settings)
    assert state(settings) == whole


def test_without_kafka_the_damage_is_still_named(offline):
    write_archive(offline, events(0))
    cut(offline, name := min(paths(offline)))
    (damage,) = find(offline)
    assert name in damage.found and "not known until Kafka answers" in damage.lost


def test_records_that_took_a_lost_tails_offsets_do_not_pass_for_the_lost_rows(settings):
    first, second = ([event | {"user_id": "ann", "timestamp": NOON} for event in events(step)] for step in range(2))
    send(settings, first)
    last = read_topic(settings)[-1]
    partition, mark, topic = last.partition(), mark_of(last), Cluster(settings).topic(settings.topic.name)
    frame, _ = batch({}, [event | {"partition": partition} for event in (*first, *first[:5])])
    ArchiveProjection(settings).apply(frame, [Move(partition, None, Position(0, topic.id, 25), mark=mark)])
    send(settings, second)  # To the archive, Kafka has lost five records and gone on.
    cut(settings, min(paths(settings)))
    lost = f"5 event(s) that Kafka no longer holds, at offsets 20 to 24 of partition {partition}."
    mend(settings, f"{lost} They will be recorded as gaps.")
    assert [row["event_id"] for row in archived(settings)] == [event["event_id"] for event in first]


@pytest.mark.parametrize("what", ["file", "the rewrite's entry", "an earlier entry, past retention"])
def test_removed_rows_are_neither_put_back_nor_taken_for_a_loss(settings, what):
    send(settings, events(0))
    drain_archive(settings)
    earlier, rows = newest_entry(settings), archived(settings)
    gone = [row["event_id"] for row in rows[1::3]]
    assert rewrite(settings, Selection(["event_id"], lambda rows: rows["event_id"].is_in(gone))).rows == 7
    whole, rewriting = state(settings), newest_entry(settings)
    if what == "file":
        purge(settings)
        cut(settings, min(paths(settings)))
    elif what == "the rewrite's entry":
        cut(settings, rewriting, "to nothing")
    else:
        purge(settings), expire(settings), cut(settings, earlier, "to nothing")
    mend(settings)
    assert archived(settings) == whole[0] == [row for row in rows if row["event_id"] not in gone]
    assert state(settings)[2] == whole[2]


def test_a_removed_row_of_a_lost_tail_frees_its_offset(offline):
    write_archive(offline, [event | {"partition": 0} for event in events(0)])
    rewrite(offline, Selection(["offset"], lambda rows: rows["offset"].is_in([3, 17])))
    at = ArchiveProjection(offline).positions()[0]
    set_tails_apart(offline, [Move(0, at, at._replace(offset=15))], -1, {0: 5}, NOON)
    assert [row for rows in removed_positions(Archive(offline)) for row in rows.rows()] == [(-1, 0, 2), (0, 0, 3)]
