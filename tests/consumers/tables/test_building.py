import json
import shutil
import threading
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from random import Random

import pytest

from clickstream.analytics import explore, sql
from clickstream.common.errors import ClickstreamError
from clickstream.common.times import DAY, HOUR, MINUTE, from_ms
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.tables import building, parts, steps
from clickstream.consumers.tables.ledger import Book, read_ledger, url_of
from clickstream.consumers.tables.status import list_tables
from support import oracle
from support.archive import stored_bytes, write_archive
from support.people import START
from support.tables import build, published, without_tables

pytestmark = pytest.mark.slow

NEVER = threading.Event()
_BLANK = dict.fromkeys(oracle.random_event(Random(0), 0)) | {"site": "default", "event_type": "page_view"}


def event(user, after=0, **fields):
    return _BLANK | {"user_id": user, "event_id": f"{user}-{after}", "timestamp": START + after} | fields


def built(settings, *events):
    write_archive(settings, events)
    build(settings)
    return {part.path: part for part in read_ledger(Archive(settings)).parts}


def folder(settings, name=""):
    return Path(url_of(Archive(settings), name))


def test_a_person_has_their_ids_their_first_source_and_their_latest_traits(offline):
    built(
        offline,
        event("ann", event_type="purchase", revenue=50_000),  # A webhook's order is no first visit.
        event("phone", DAY, anonymous_id="phone", url="https://shop.example/a?utm_source=news"),
        event("ann", 2 * DAY, event_type="identify", properties='{"plan": "free", "it\'s": [1]}'),
        event("ann", 3 * DAY, event_type="identify", properties='{"plan": "pro"}', anonymous_id="phone"),
        event("ann", 4 * DAY, event_type="identify", properties="not JSON"),
    )
    (ann,) = published(offline, "people")
    assert (ann["person_id"], ann["ids"], ann["sessions"], ann["revenue"]) == ("ann", ["ann", "phone"], 5, Decimal(5))
    assert (ann["first_seen"], ann["last_seen"]) == (from_ms(START), from_ms(START + 4 * DAY))
    assert (ann["first_utm_source"], ann["first_entry_page"]) == ("news", "/a")
    assert json.loads(ann["traits"]) == {"plan": "pro", "it's": [1]}


def test_new_events_leave_the_files_of_other_days_and_of_their_own(offline):
    before = built(offline, *(event(f"u{n}", day * DAY + n * HOUR) for day in range(3) for n in range(9)))
    after = built(offline, event("u8", 2 * DAY + 8 * HOUR + MINUTE), event("late", HOUR))
    gone = sorted((part.kind, part.day) for path, part in before.items() if path not in after)
    assert gone == [("people", ""), ("sessions", "2025-10-03")]


def test_a_worker_gives_old_rows_their_person_within_its_budget_and_queries_do_at_once(offline, monkeypatch):
    settings = offline.replace(archive={"tables_every": "1ms"})
    built(settings, *(event("phone", day * DAY, anonymous_id="phone") for day in range(4)))
    write_archive(settings, [event("ann", 9 * DAY, anonymous_id="phone")])
    monkeypatch.setattr(building, "SMALL", 1)
    assert building.build_if_due(settings, NEVER)
    assert sorted(row["person_id"] for row in published(settings, "events")) == ["ann"] * 2 + ["phone"] * 3
    assert sql(settings, "SELECT DISTINCT person_id FROM events") == [{"person_id": "ann"}]
    ledger = read_ledger(Archive(settings))
    events = ledger.published["events"]
    assert events.sign_ins_at < events.freshness.at and list_tables(settings)[2]["behind"] == 1
    build(settings)
    assert {row["person_id"] for name in ("events", "sessions", "people") for row in published(settings, name)} == {
        "ann"
    }
    assert not read_ledger(Archive(settings)).of("changes")


def test_a_sign_in_far_into_a_run_takes_the_visit_before_it(offline):
    run = [event("ann", minutes * MINUTE) for minutes in range(10, 200, 20)]
    built(offline, event("phone", anonymous_id="phone"), *run)
    built(offline, event("ann", 200 * MINUTE, anonymous_id="phone"))
    assert [(row["user_id"], row["events"]) for row in published(offline, "sessions")] == [("ann", 12)]


def test_a_session_of_many_days_is_whole_in_a_query_of_one(offline):
    events = [event("kiosk", n * 25 * MINUTE, country="DE" if n else "JP") for n in range(400)]
    write_archive(offline, events[:300])
    asked = {"start": from_ms(START + 3 * DAY), "end": from_ms(START + 3 * DAY + HOUR), "by": "country"}
    for _ in range(2):
        assert [(row["value"], row["sessions"]) for row in explore(offline, **asked)["breakdown"]] == [("JP", 0)]
        build(offline)
    write_archive(offline, events[300:])
    assert sql(offline, "SELECT events FROM sessions", end=from_ms(START + HOUR)) == [{"events": 400}]


def test_other_definitions_are_answered_from_the_archive_and_then_built(offline):
    built(offline, event("ann"), event("ann", 20 * MINUTE), event("bob", source="test"))
    other = offline.replace(session_gap=timedelta(minutes=10), exclude=[{"source": "test"}])
    assert [row["behind"] for row in list_tables(other)] == [3, 3, 3]
    assert explore(other)["totals"] | {"users": 1, "sessions": 2} == explore(other)["totals"]
    build(other)
    assert [row["user_id"] for row in published(other, "sessions")] == ["ann", "ann"]


def test_a_query_of_built_days_does_not_open_the_archives_files(offline):
    built(offline, event("ann"), event("bob", 5 * DAY))
    (file,) = Path(Archive(offline).name).glob("day=2025-10-01/*.parquet")
    file.write_bytes(b"damaged")
    assert explore(offline)["totals"]["users"] == 2
    with without_tables(), pytest.raises(ClickstreamError, match="cut short"):
        explore(offline)


@pytest.mark.parametrize(
    "harm",
    [
        lambda tables: shutil.rmtree(tables),
        lambda tables: shutil.rmtree(tables / "events"),
        lambda tables: next(tables.glob("sessions/*.parquet")).write_bytes(b""),
        lambda tables: [max(tables.glob(f"{name}/_delta_log/*.json")).write_text("{") for name in ("ledger", "events")],
    ],
)
def test_deleted_or_damaged_tables_lose_nothing(offline, harm):
    built(offline, event("ann"), event("bob"))
    harm(folder(offline))
    assert explore(offline)["totals"]["users"] == 2
    build(offline)
    assert [len(published(offline, name)) for name in ("events", "sessions", "people")] == [2, 2, 2]


def test_of_rival_builders_the_later_goes_on_and_the_other_leaves_no_file(offline, monkeypatch):
    settings, store = offline.replace(archive={"tables_every": "1ms"}), steps.Step._store_sign_ins
    write_archive(settings, [event("ann")])
    with monkeypatch.context() as patch:
        patch.setattr(steps.Step, "_store_sign_ins", lambda step: (store(step), Book(Archive(settings)).save(0)))
        assert not building.build_if_due(settings, NEVER)
    assert not list(folder(settings).rglob("part-*"))
    assert building.build_if_due(settings, NEVER) and len(published(settings, "events")) == 1
    assert not building.build_if_due(offline, NEVER)


def test_only_our_own_unused_files_are_deleted_and_only_after_a_while(offline):
    first = built(offline, event("ann"))
    (theirs := folder(offline, "events") / "notes.parquet").write_text("mine")
    (litter := folder(offline, "events") / f"part-{'0' * 32}.zstd.parquet").write_text("of a killed build")
    replaced = first.keys() - built(offline, event("ann", MINUTE)).keys()
    assert replaced and all((folder(offline) / path).exists() for path in replaced) and not litter.exists()
    building.build(offline, NEVER, grace=0)
    assert theirs.exists() and not any((folder(offline) / path).exists() for path in replaced)


def test_a_purge_deletes_the_old_files_even_if_the_build_fails(offline, monkeypatch):
    built(offline, event("ann"))
    Path(Archive(offline).name, "_tables", "ledger").rename(offline.data_dir / "elsewhere")

    def fail(*_):
        raise ClickstreamError("No room.")

    monkeypatch.setattr(parts.Writer, "add", fail)
    building.purge_tables(offline, NEVER)
    assert not list(folder(offline).rglob("part-*")) and b"ann-0" in stored_bytes(offline)


def test_tables_with_no_rows_can_be_read(offline):
    built(offline, event("crawler", user_agent=oracle.GOOGLEBOT))
    assert [published(offline, name) for name in ("events", "sessions", "people")] == [[], [], []]
    assert sql(offline, "SELECT user_id, is_bot FROM events") == [{"user_id": "crawler", "is_bot": True}]


@pytest.mark.parametrize("count", [20, 150, 1000])
def test_a_day_of_small_builds_has_few_files_and_each_row_is_written_few_times(count):
    kept, written = [], 0
    for n in range(count):
        kept.append(parts.Part(f"events/{n}", 1, 100, 0, 0, "2025-10-01", 0))
        for merged in list(parts.to_merge(kept)):
            rows = sum(part.rows for part in merged)
            kept = [
                *(part for part in kept if part not in merged),
                parts.Part(f"events/m{n}", 1, rows, 0, 0, "2025-10-01", 0),
            ]
            written += rows
        assert len(kept) <= 16
    assert 0 < written <= 4 * 100 * count
