import json
import threading

import pytest

from clickstream.admin import apply_topics, erase_users, list_erasures, work_app, work_metrics
from clickstream.admin.erase import finishing, run
from clickstream.admin.recover import Job, recover
from clickstream.admin.recover.archive import find as damage_to_archive
from clickstream.admin.redact import redact
from clickstream.admin.replay import replay
from clickstream.analytics import export, verify, violations
from clickstream.common import ClickstreamError
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.kafka.topics import create_topic
from clickstream.common.settings import DeclaredTopic
from clickstream.common.times import DAY, now_ms
from clickstream.consumers.app.app import consumers_of
from clickstream.consumers.app.dispatcher import Dispatcher
from clickstream.consumers.app.handlers import HandlerProjection
from clickstream.consumers.archive.files import table_files
from clickstream.consumers.archive.projection import ArchiveProjection
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.erasure.topic import list_topic
from clickstream.consumers.metrics.projection import MetricsProjection
from clickstream.consumers.runtime.positions import Conflict
from clickstream.consumers.store import Store
from clickstream.consumers.store.groups import read_groups
from clickstream.producers import outbox
from clickstream.producers.importer import ImportOptions, import_files
from clickstream.schemas.wire.records import KafkaRecord, event_headers
from support import on_both_databases, on_postgresql, wait_for
from support.archive import archived, batch, stored_bytes
from support.bridging import bridged, drain_bridge, make_topic, produce
from support.erasing import app, back_up_archive, back_up_store, store_bytes
from support.pipeline import apply, drain, drain_archive, events_counted, expire, read_topic, send, send_raw
from support.plans import planned


def event(user, browser=None, days_ago=1, **more):
    ids = {"user_id": user, "anonymous_id": browser, "event_id": f"{user} {browser} {days_ago}"}
    return ids | {"timestamp": now_ms() - days_ago * DAY, "site": "default", "event_type": "page_view"} | more


def users(settings):
    return sorted(row["user_id"] for row in archived(settings))


def test_what_only_kafka_and_the_counters_have_is_exported_and_erased_with_no_worker_running(settings, tmp_path):
    text = json.dumps({"text": "hello", "card": "1"})
    send(settings, [event("phone", "phone", 9), event("kiosk", "kiosk", 9), event("bob", None, 9)])
    drain(settings)
    drain_archive(settings)
    expire(settings)
    send(settings, [event("ann", "phone", 3, event_type="note", properties=text)] * 2)
    send(settings, [event("ann", "kiosk", 5), event("bob", "kiosk", 5)])
    send_raw(settings, [b"not an event"], key=b"ann")
    work_app(app, settings, threading.Event(), drain=True, only=["remember"])

    def exported(user):
        report = export(settings, tmp_path / "out.jsonl", user=user)
        return report, [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]

    report, rows = exported("phone")
    assert [(row["event_id"], row["person_id"]) for row in rows] == [
        (name, "ann") for name in ("phone phone 9", "ann kiosk 5", "ann phone 3")
    ]
    other = json.loads((tmp_path / "out.jsonl.other.json").read_text())
    assert other["handler_state"] == [{"handler": "remember", "user_id": "ann", "state": {"text": "hello"}}]
    assert [each["timer"] for each in other["timers"]] == ["remind"]
    assert [each["value"] for each in other["dead_letters"]] == ["not an event"]
    assert "'kiosk': 1 other user(s)" in report["notes"][-1]

    drain(settings)
    done = erase_users(settings, ["ann"], execute=True)
    assert (done["events"], len(done["days"]), done["found"], done["left"][0]["id"]) == (4, 3, [], None)
    assert events_counted(settings) == 3 and users(settings) == ["bob", "bob", "kiosk"]
    # Nothing shows any longer that she used it, and yet its anonymous events may be hers.
    assert exported("bob")[0]["ids"] == ["bob"]
    assert erase_users(settings, ["kiosk"])["people"] == 0


def test_later_events_count_unless_suppressed_and_another_sites_user_stays(settings):
    send(settings, [event("ann"), event("bob"), event("42"), event("42", site="blog")])
    drain(settings)
    with pytest.raises(ClickstreamError, match="several sites"):
        erase_users(settings, ["42"], execute=True)
    assert list_erasures(settings) == []
    done = erase_users(settings, ["ann", "42", "not yet"], site="default", execute=True)
    assert "There is no archive" in done["notes"][-1] and done["unknown"] == [3]
    erase_users(settings, ["bob"], suppress=True, execute=True)
    send(settings, [event(user, None, days) for user in ("ann", "bob", "not yet") for days in (0, 2)])
    drain(settings)
    drain_archive(settings)
    assert users(settings) == ["42", "ann", "not yet"] and events_counted(settings) == 3 and verify(settings)["ok"]
    record = [(each["people"], each["suppress"], each["finished"]) for each in list_erasures(settings)]
    assert record == [(2, False, True), (1, True, True)]


def test_it_resumes_and_counts_again_what_came_between_its_search_and_its_list(settings, monkeypatch):
    send(settings, [event("ann"), event("bob")])
    drain(settings)
    drain_archive(settings)
    publish = run.publish

    def after_one_more(*arguments, **options):
        send(settings, [event("ann", None, 20)])
        drain(settings)
        publish(*arguments, **options)

    def fail(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(run, "publish", after_one_more)
    for step in ("_hours_since", "recount", "purge"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(finishing, step, fail)
            erase_users(settings, ["ann"], execute=True)
        with pytest.raises(ClickstreamError, match="an erasure"):
            verify(settings)
    assert [each["finished"] for each in list_erasures(settings)] == [False]
    assert erase_users(settings, [], execute=True)["finished"] == 1
    assert events_counted(settings) == 1 and users(settings) == ["bob"] and verify(settings)["ok"]


def test_recover_or_a_running_worker_erases_what_was_restored(settings, tmp_path):
    send(settings, [event("ann"), event("bob")])
    drain(settings)
    drain_archive(settings)
    restore_store, restore_archive = back_up_store(settings, tmp_path), back_up_archive(settings)
    erase_users(settings, ["ann"], execute=True)

    settings = restore_store(restore_archive(settings))
    assert [each["part"] for each in recover(Job(settings))["damage"]] == ["store", "archive"]
    assert recover(Job(settings), execute=True)["ok"]
    assert events_counted(settings) == 1 and users(settings) == ["bob"]

    assert events_counted(restore_store(settings)) == 2
    stop = threading.Event()
    (worker := threading.Thread(target=work_metrics, args=(settings, stop))).start()
    try:
        wait_for(lambda: events_counted(settings) == 1)
    finally:
        stop.set()
        worker.join()


def test_redacting_a_restored_archive_does_not_count_the_erased_again(settings):
    send(settings, [event("ann"), event("bob", url="/bob@shop.example")])
    drain(settings)
    drain_archive(settings)
    restore_archive = back_up_archive(settings)
    erase_users(settings, ["ann"], execute=True)
    settings = restore_archive(settings).replace(redact=["email"])
    assert redact(settings, execute=True)["recounted"]["metrics"]["days"]
    assert events_counted(settings) == 1 and users(settings) == ["bob"] and verify(settings)["ok"]


def test_an_apps_worker_counts_its_aggregates_again_and_nothing_else(settings):
    notes = [event(user, event_type="note", properties=json.dumps({"text": user})) for user in ("ann", "bob")]
    send(settings, notes)
    drain(settings)
    work_app(app, settings, threading.Event(), drain=True, only=["notes"])
    erase_users(settings, ["ann"], execute=True)
    assert list_erasures(settings)[0]["pending"] == ["notes"]
    replay(settings, threading.Event())

    def metrics():
        with Store(settings) as store, store.snapshot() as connection:
            return read_groups(connection)[settings.group("metrics")]

    before = metrics()
    work_app(app, settings, threading.Event(), drain=True, only=["notes"])
    assert list_erasures(settings)[0]["pending"] == [] and verify(settings, app=app)["ok"]
    assert before.previous and metrics() == before


@on_postgresql
def test_another_pipeline_in_the_same_store_goes_on_and_keeps_its_people(settings, tmp_path):
    other = settings.replace(topic={"name": f"{settings.topic.name}.eu"}, archive={"url": str(tmp_path / "eu")})
    apply_topics(other)
    for each in (settings, other):
        send(each, [event("ann"), event("bob")])
        drain(each)
    erase_users(settings, ["ann"], execute=True)
    send(other, [event("ann", None, 2)])
    drain(other)
    drain_archive(other)
    assert events_counted(other) == 3 and verify(other)["ok"] and recover(Job(other))["damage"] == []
    erase_users(other, ["bob"], execute=True)
    assert (users(settings), users(other)) == (["bob"], ["ann", "ann"]) and verify(settings)["ok"]


def test_what_is_held_under_the_same_id_for_another_site_or_an_order_is_not_theirs(settings, tmp_path):
    send(settings, [event("42", site="blog", event_type="note", properties='{"text": "mine", "card": "7"}')])
    send_raw(settings, [b"of no known site"], key=b"42")
    work_app(app, settings, threading.Event(), drain=True)
    with Store(settings) as store, store.transaction() as connection:
        emitted = [KafkaRecord("mail", b"7", b"{}", event_headers(name, "c")) for name in ("by_card", "remember")]
        outbox.add_records(connection, emitted)
    assert export(settings, tmp_path / "out.jsonl", user="42", site="shop")["other_file"] is None
    done = erase_users(settings, ["42"], site="shop", execute=True)
    assert "No event of the site 'shop'" in done["notes"][0] and "in use on another site" in done["notes"][1]
    assert erase_users(settings, ["42"])["held"]["handler_state"] == 1

    assert erase_users(settings, ["7"], execute=True)["held"]["outbox"] == 1
    with Store(settings) as store, store.snapshot() as connection:
        assert ["by_card" in row.headers for row in connection.execute(outbox.table.select())] == [True]


def test_an_export_redacts_what_it_reads_from_kafka(settings, tmp_path):
    send(settings, [event("ann", url="/invite?to=bob@shop.example")])
    send_raw(settings, [b"for bob@shop.example"], key=b"ann")
    drain(settings)
    export(settings.replace(redact=["email"]), tmp_path / "out.jsonl", user="ann")
    for name in ("out.jsonl", "out.jsonl.other.json"):
        assert "bob@" not in (text := (tmp_path / name).read_text()) and "[redacted]" in text


@on_both_databases
def test_blocked_events_keep_their_counts_and_lose_the_names_that_senders_chose(settings, tmp_path):
    settings, of_ann = planned(settings, "block"), {"userId": "ann", "timestamp": now_ms() - DAY}
    wrong = [{"eventType": "marker"}, *[{"eventType": "marker two"}] * 2]
    wrong += [{"eventType": "purchase", "properties": each} for each in ({"price": 1, "marker": 1}, {"price": "1"})]
    (file := tmp_path / "in.jsonl").write_text("\n".join(json.dumps(of_ann | each) for each in wrong))
    import_files(settings, [file], ImportOptions())
    assert b"marker" in store_bytes(settings)
    for user in ("ann", "bob"):
        erase_users(settings, [user], execute=True)
        found = [(row["event_type"], row["problem"][:10], row["blocked"]) for row in violations(settings)["violations"]]
        assert sorted(found) == [
            ("(erased 1)", "eventType:", 2),
            ("(erased 2)", "eventType:", 1),
            ("purchase", "(erased 2)", 1),
            ("purchase", "price: mus", 1),
        ]
    assert b"marker" not in store_bytes(settings)


def test_neither_a_bridge_nor_a_rebuilt_archive_brings_them_back(settings):
    send(settings, [event("ann", None, 3), event("bob", None, 3)])
    drain_archive(settings)
    erase_users(settings, ["ann"], execute=True)
    late = {"timestamp": now_ms() - 2 * DAY}  # Hers lies between two of one file and partition.
    send_raw(settings, [json.dumps(late | {"userId": user}) for user in ("bob", "ann", "bob")])
    drain_archive(settings)
    for file in table_files(Archive(settings).open()):
        Archive(settings).write(file.path, b"")
    (damage,) = damage_to_archive(settings)
    damage.mend()
    assert users(settings) == ["bob"] * 3

    make_topic(settings, other := f"{settings.topic.name}-other")
    produce(settings, other, [{"userId": user, "timestamp": now_ms() - DAY, "url": "/old"} for user in ("ann", "cy")])
    drain_bridge(settings, other)
    assert [each.user_id for each in bridged(settings) if each.url == "/old"] == ["cy"]


def test_no_commit_that_an_older_list_filtered_succeeds(settings):
    with Store(settings) as store:
        dispatcher = Dispatcher(settings, store, consumers_of(app, ["remember"])[0])
        metrics, archive = MetricsProjection(settings, store), ArchiveProjection(settings)
        handler = HandlerProjection(settings, store, dispatcher)
        for projection in (metrics, archive, handler):
            projection.follow_erasures(Cluster(settings))
        handler.claim([0])
        erase_users(settings, ["ann"], execute=True)
        hers = [event("ann", partition=0, event_type="note", properties='{"text": "x"}')]
        for commit in (
            lambda: apply(metrics, hers),
            lambda: archive.apply(*batch({}, hers)),
            lambda: handler.apply(*batch({}, hers)),
            lambda: handler.claim([0]),
        ):
            with pytest.raises(Conflict):
                commit()
        handler.close()


@pytest.mark.parametrize("key", [None, "a secret"])
def test_a_long_list_names_nobody_and_comes_back_when_kafka_has_lost_it(settings, key):
    settings, names = settings.replace(erasure_key=key), [f"person-{number}" for number in range(30_000)]
    send(settings, [event("person-7"), event("bob")])
    drain(settings)
    drain_archive(settings)
    erase_users(settings, names, execute=True)
    listed = b"".join(message.value() for message in read_topic(settings, list_topic(settings)))
    assert not any(text in listed + store_bytes(settings) + stored_bytes(settings) for text in (b"person-", b"secret"))
    assert b'"key":"' not in stored_bytes(settings)

    cluster = Cluster(settings)
    cluster.admin.delete_topics([list_topic(settings)])[list_topic(settings)].result()
    wait_for(lambda: cluster.why_unseen(list_topic(settings)))
    report = recover(Job(settings), execute=True)
    assert report["ok"] and [(each["part"], each["lost"]) for each in report["damage"]] == [("kafka", None)]
    send(settings, [event("person-29999"), event("cy")])
    drain_archive(settings)
    assert users(settings) == ["bob", "cy"]


def test_where_others_manage_the_topics_it_says_what_to_ask_for(settings):
    settings = settings.replace(topic={"manage": False})
    with pytest.raises(ClickstreamError, match=r"needs the topic \w+\.erasures.*\n.*cleanup.policy=compact"):
        erase_users(settings, ["ann"], execute=True)
    create_topic(Cluster(settings), DeclaredTopic(name=list_topic(settings), partitions=1))
    with pytest.raises(ClickstreamError, match="Retention would delete"):
        erase_users(settings, ["ann"], execute=True)


def test_a_file_of_ids_is_read_as_people_save_it_or_refused_by_its_line(tmp_path):
    file = tmp_path / "ids.txt"
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        file.write_bytes("ann \r\n\r\nzoë\r\n007".encode(encoding))
        assert run.read_ids(file) == ["ann", "zoë", "007"]
    file.write_text("ann\nbob,2026-01-01\n")
    with pytest.raises(ClickstreamError, match="Line 2"):
        run.read_ids(file)
