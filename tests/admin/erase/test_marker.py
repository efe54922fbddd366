"""One person has a marker in their ids, URLs and properties. Once they are erased, it is nowhere."""

import json
import random
import signal
import threading
from contextlib import closing

import pytest
from starlette.datastructures import QueryParams

from clickstream.admin import work_app
from clickstream.admin.replay import prune
from clickstream.analytics.dashboard.pipeline import Pipeline
from clickstream.common.times import DAY, HOUR, MINUTE, from_ms, now_ms
from clickstream.consumers.store import Store, tables
from clickstream.producers import outbox
from clickstream.producers.collector.refusals import Refusals
from clickstream.producers.collector.spool_file import open_spool
from clickstream.schemas import ClickEvent
from support import ROOT, oracle, wait_for
from support.archive import stored_bytes
from support.erasing import APP, back_up_archive, back_up_store, store_bytes
from support.pipeline import (
    cli,
    cli_json,
    drain,
    drain_archive,
    has_counted,
    send,
    send_raw,
    stored_counters,
)
from support.tables import build, published

MARK = "zqmarkqz"
USER, BROWSER = f"{MARK}-user", f"{MARK}-browser"


def note(chance, user, timestamp, text, **more):
    properties = json.dumps({"text": text, "card": f"card of {text[-1]}", **more})
    own = {"user_id": user, "site": "default", "event_type": "note", "user_agent": None, "properties": properties}
    return oracle.random_event(chance, timestamp) | own


def theirs(chance, timestamp):
    """Anonymous, signed in on their own browser, or signed in on one that others use too."""
    user, browser = chance.choice([(BROWSER, BROWSER), (USER, BROWSER), (USER, "b0"), (USER, None)])
    own = {"user_id": user, "anonymous_id": browser, "site": "default", "user_agent": oracle.FIREFOX}
    marked = {"url": f"https://shop.example/{MARK}?utm_source={MARK}", "properties": json.dumps({"who": MARK})}
    return oracle.random_event(chance, timestamp) | own | marked


def handlers_users(settings):
    with Store(settings) as store, store.snapshot() as connection:
        timers = connection.execute(tables.work.select().where(tables.work.c.timer == "remind"))
        states = {row.user_key for row in connection.execute(tables.user_state.select())}
        return states, {json.loads(row.data)["event"]["user_id"] for row in timers}


@pytest.mark.parametrize(("database", "storage"), [("sqlite", "folder"), ("postgresql", "s3")])
def test_a_person_erased_under_traffic_is_nowhere_also_after_a_replay_and_a_restore(
    settings, spawn, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    application = tmp_path / "shop.db"
    settings = settings.replace(archive={"commit_every": "1s"}, outbox={"url": f"sqlite:///{application}"})
    chance, today = random.Random(17), now_ms() // DAY * DAY
    # Their visits go over midnight, and one day has none.
    times = [today - days * DAY + minutes * MINUTE for days in (5, 2, 1) for minutes in range(-60, 60, 3)]
    others = [oracle.signing_in(chance, oracle.random_event(chance, time, users=8)) for time in times * 3]
    others += [note(chance, f"u{n}", today - HOUR, f"text {n}") for n in range(3)]
    others += [note(chance, "u1", today - HOUR, "text 1", fails=True)]
    history = others + [theirs(chance, time) for time in times]
    history += [note(chance, user, today - HOUR, f"{MARK} x") for user in (USER, BROWSER)]
    history += [note(chance, USER, today - HOUR, f"{MARK} x", fails=True)]
    send(settings, history)
    send_raw(settings, [f"{MARK} is no event".encode()], key=USER.encode())
    drain(settings)
    drain_archive(settings)
    work_app(APP, settings, threading.Event(), drain=True)
    prune(settings, from_ms(today - 3 * DAY), threading.Event())
    with closing(Refusals(settings)) as refusals:
        refusals.add("not_found", "There is no such route.", f"/{MARK}")
    with closing(open_spool(settings)) as spool, spool.transaction() as connection:
        for user in (USER, "u1"):
            outbox.add(connection, ClickEvent(user_id=user))
    cli(settings, "relay", "--drain")
    with Store(settings.replace(store={"url": f"sqlite:///{application}"})) as shop, shop.transaction() as connection:
        for user in (USER, "u1"):
            outbox.add(connection, ClickEvent(user_id=user))
    build(settings)
    restore_store, restore_archive = back_up_store(settings, tmp_path), back_up_archive(settings)
    assert MARK.encode() in store_bytes(settings) and MARK.encode() in stored_bytes(settings)

    plan = cli_json(settings, "erase", USER)
    assert plan["found"] == [{"site": "default", "user_id": USER, "anonymous_ids": [BROWSER], "events": len(times) + 3}]
    assert [left["id"] for left in plan["left"]] == ["b0"]
    held = {"handler_state": 2, "timers": 3, "handler_events": 2, "outbox": 1, "spool": 1}
    assert plan["held"].items() > held.items()
    assert "the aggregate notes" in [each["what"] for each in plan["unreachable"]]

    workers = [spawn(settings, "work", what) for what in ("metrics", "archive", APP)]
    ended, sent = threading.Event(), [len(history) + 1]

    def traffic():
        """Late copies of the person's go on coming, each for an hour that had none."""
        while not ended.wait(0.3):
            new = [oracle.signing_in(chance, oracle.random_event(chance, now_ms(), users=8)) for _ in range(5)]
            new.append(note(chance, "u2", now_ms(), "text 2"))
            late = today - chance.randrange(2, 47) * HOUR
            send(settings, [*new, theirs(chance, late), note(chance, USER, late, f"{MARK} y")])
            others.extend(new)
            sent[0] += len(new) + 2

    (sender := threading.Thread(target=traffic)).start()
    try:
        wait_for(lambda: all("Reading partitions" in worker.log() for worker in workers))
        done = cli(settings, "erase", USER, "--execute", "--app", APP)
    finally:
        ended.set()
        sender.join()
    assert MARK not in done.stdout + done.stderr and "Erased 1 person(s)" in done.stdout
    assert MARK.encode() not in store_bytes(settings) + stored_bytes(settings) and published(settings, "people")
    wait_for(lambda: has_counted(settings, sent[0]))
    for worker in workers:
        worker.send_signal(signal.SIGTERM)
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    expected = oracle.count(others)

    def check(settings, *commands):
        assert MARK.encode() not in store_bytes(settings) + stored_bytes(settings)
        assert stored_counters(settings) == expected
        states, timers = handlers_users(settings)
        assert states >= timers == {"u0", "u1", "u2"}
        for command in [("verify", "--app", APP), ("stats", "--by", "notes"), *commands]:
            done = cli(settings, *command)
            assert done.stdout and MARK not in done.stdout + done.stderr, command

    drain_archive(settings)
    check(
        settings,
        *[("tail", "--drain"), ("dlq", "list"), ("dlq", "export", "letters.jsonl"), ("dlq", "redrive", "--dry-run")],
        *[("erase", USER), ("erase", "--list"), ("export", "theirs.jsonl", "--user", USER), ("recover",)],
    )
    assert (tmp_path / "theirs.jsonl").read_text() == "" and not (tmp_path / "theirs.jsonl.other.json").exists()
    assert MARK not in (letters := (tmp_path / "letters.jsonl").read_text()) and "u1" in letters
    with closing(Pipeline(settings)) as view:
        shown = [ask(QueryParams({"limit": "100"})) for ask in (view.events, view.dead_letters)]
    assert MARK not in json.dumps(shown) and "u1" in json.dumps(shown[1])
    with Store(settings.replace(store={"url": f"sqlite:///{application}"})) as shop, shop.snapshot() as connection:
        assert [row.key for row in connection.execute(outbox.table.select())] == [b"u1"]
    assert "no earlier numbers" in cli(settings, "replay", "--revert", status=1).stderr

    settings = restore_archive(settings)
    cli(settings, "replay", "--all", "--app", APP)
    assert stored_counters(settings) == expected
    assert "an erasure" in cli(settings, "verify", status=1).stderr
    cli(settings, "work", "archive", "--drain")
    check(settings)

    settings = restore_store(settings)
    assert MARK.encode() in store_bytes(settings)
    assert "before an erasure" in cli(settings, "recover", status=1).stdout
    for what in ("metrics", APP):
        cli(settings, "work", what, "--drain")
    check(settings)
