"""Groups that stop, hang or are left behind, and what an operator is told of them."""

import re
import sqlite3
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from math import inf
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from clickstream.admin import work_app
from clickstream.admin.dead_letters import LetterFilter, list_letters
from clickstream.admin.doctor import doctor
from clickstream.admin.groups import delete_group, describe_group, troubles
from clickstream.analytics import stats
from clickstream.common import ClickstreamError
from clickstream.consumers import App
from clickstream.consumers.runtime.groups import Groups
from clickstream.consumers.store import Store, tables
from clickstream.producers import ClickProducer
from clickstream.schemas import ClickEvent
from support import on_postgresql, wait_for
from support.collector import request
from support.pipeline import cli, drain


def publish(settings, users):
    with ClickProducer(settings) as producer:
        for user in users:
            producer.send(ClickEvent(user_id=user))


@contextmanager
def running(app, settings, caplog):
    """Gives a function that asks whether it is ready."""
    stop = threading.Event()
    thread = threading.Thread(target=work_app, args=(app, settings, stop), daemon=True)
    with caplog.at_level("INFO"):
        thread.start()
        try:
            worker = SimpleNamespace(url=wait_for(lambda: re.search(r"http://\S+", caplog.text))[0])
            yield lambda: request(worker, "GET", "/health/ready")
        finally:
            stop.set()
            thread.join(60)
    assert not thread.is_alive()


def found_by_doctor(settings, check="apps"):
    return [f"{found.status}: {found.detail} {found.remedy}" for found in doctor(settings) if found.check == check]


def test_a_group_that_stops_is_named_and_tried_again_while_the_others_go_on(settings, caplog):
    def tries():
        return caplog.text.count(f"as {settings.group('units')}")

    app, seen, last_broken_try = App(), [], inf
    app.handler("#", name="sound", start="beginning")(lambda event, ctx: seen.append(event.user_id))

    @app.aggregate("#")
    def units(event):
        """Mended in the middle of a try, it would have the events before that dead-lettered."""
        yield "all", 1 if tries() > last_broken_try else event.properties["sku"]

    publish(settings, map(str, range(1000)))
    with running(app, settings, caplog) as ask:
        wait_for(lambda: caplog.text.count("units has stopped") >= 2)
        wait_for(lambda: b"units has stopped" in ask().body)
        (finding,) = found_by_doctor(settings)
        assert re.match("failed: units has stopped.*KeyError: 'sku'.*--allow-dead-letters", finding)
        (lag,) = (found for found in found_by_doctor(settings, "lag") if ".units " in found)
        assert "stands still" in lag and "groups delete" not in lag
        publish(settings, ["late"])
        wait_for(lambda: "late" in seen)
        last_broken_try = tries()
        wait_for(lambda: [row["sum"] for row in stats(settings, by="units")["breakdown"]] == [1001])
        wait_for(lambda: ask().status == 200)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_hung_group_says_so_until_its_attempts_return(settings, caplog, is_async):
    app, released = App(), threading.Event()

    def plain(event, ctx):
        released.wait()

    async def blocking(event, ctx):
        plain(event, ctx)

    app.handler("#", name="call", start="beginning", timeout="100ms")(blocking if is_async else plain)
    said = f"call is hung, and handles nothing: {1 if is_async else 8} attempt(s)"
    publish(settings, map(str, range(12)))
    with running(app, settings, caplog) as ask:
        try:
            wait_for(lambda: any(said in trouble for trouble in troubles(settings)))
            assert (ask().status, said.encode() in ask().body, said in caplog.text) == (503, True, True)
            (finding,) = found_by_doctor(settings)
            assert finding.startswith(f"failed: {said}")
            assert f"test_troubles.py, line {plain.__code__.co_firstlineno + 1}" in finding
        finally:
            released.set()
        wait_for(lambda: "no longer hung" in caplog.text and ask().status == 200)


def test_an_attempt_that_is_hung_when_its_worker_stops_is_used_up(settings, caplog):
    app, released = App(), threading.Event()
    app.handler("#", name="call", start="beginning", timeout="100ms", attempts=1, concurrency=1)(
        lambda event, ctx: released.wait()
    )
    publish(settings, ["a"])
    with running(app, settings, caplog):
        wait_for(lambda: "is hung" in caplog.text)
    released.set()
    work_app(app, settings, threading.Event(), drain=True)
    (letter,) = list_letters(settings, LetterFilter())
    assert "longer than 0.1 s" in letter["error"]


SHOP = """
from clickstream.consumers import App
app = App()

@app.handler("#", start="beginning")
def {}(event, ctx):
    ctx.state["seen"] = True
    ctx.schedule("later", after="1h")

@app.aggregate("#")
def {}(event):
    yield "all", 1
"""


@on_postgresql
def test_groups_that_an_app_no_longer_has_are_named_and_can_be_deleted(settings, spawn):
    def start(*names, options=("--drain",)):
        Path("shop.py").write_text(SHOP.format(*names))
        return spawn(settings, "work", "./shop.py:app", *options)

    def rows():
        with Store(settings) as store, store.snapshot() as connection:
            return {t.name: connection.scalar(sa.select(sa.func.count()).select_from(t)) for t in every}

    every = tables.metadata.tables.values()
    drain(settings)
    before = rows()
    publish(settings, "abc")
    assert start("remind", "units").wait(90) == 0
    assert found_by_doctor(settings) == []

    worker = start("remind_later", "units", options=("--only", "remind_later"))
    wait_for(lambda: "Reading partitions" in worker.log())
    said = "shop:app no longer has the handler remind, so its 3 timer(s)"
    assert (said in worker.log(), worker.log().count("no longer has")) == (True, 1)
    (finding,) = found_by_doctor(settings)
    assert finding.startswith(f"warning: {said}")
    assert not re.search(r"\.remind\b", str(found_by_doctor(settings, "lag")))
    for name, refusal in (("remind_later", "still has a worker"), ("metrics", "is not deleted")):
        with pytest.raises(ClickstreamError, match=refusal):
            delete_group(settings, name, lambda loss: True)
    worker.terminate()
    assert worker.wait(60) == 0

    assert "3 timer(s)" in cli(settings, "groups", "delete", "remind", status=1).stderr
    assert describe_group(settings, "remind")["work"]["scheduled"] == 3
    cli(settings, "groups", "delete", "remind", "--yes")
    assert found_by_doctor(settings) == []
    for name in ("remind_later", "units"):
        delete_group(settings, name, lambda loss: True)
    assert [name for name in Groups(settings).names if settings.owns(name)] == [settings.group("metrics")]
    assert rows() == before


@pytest.mark.parametrize(
    ("reset", "again"),
    [(None, ["b", "ring a", "ring b"]), ([], ["ring a"]), (["--clear-state"], [])],
    ids=["no reset", "reset", "reset and cleared"],
)
def test_what_a_handler_does_again_after_a_restore(settings, reset, again):
    app, seen, store = App(), [], settings.data_dir / "store.db"

    @app.handler("#", start="beginning")
    def remind(event, ctx):
        seen.append(f"ring {event.user_id}" if ctx.timer else event.user_id)
        if not ctx.timer and event.user_id != "unhandled":
            ctx.schedule("ring", after="1h")

    def execute(statement):
        with closing(sqlite3.connect(store, isolation_level=None)) as connection:
            connection.execute(statement)

    def work_for_an_hour():
        work_app(app, settings, threading.Event(), drain=True)
        execute("UPDATE clickstream_work SET due = 0")
        work_app(app, settings, threading.Event(), drain=True)

    publish(settings, ["a"])
    work_app(app, settings, threading.Event(), drain=True)
    execute("VACUUM INTO 'backup.db'")
    publish(settings, ["b"])
    work_for_an_hour()
    assert sorted(seen) == ["a", "b", "ring a", "ring b"]
    stopped = datetime.now(UTC).isoformat()
    publish(settings, ["unhandled"])

    for file in store.parent.glob("store.db*"):
        file.unlink()
    Path("backup.db").rename(store)
    if reset is not None:
        cli(settings, "offsets", "reset", "remind", "--to-datetime", stopped, *reset, "--execute")
    seen.clear()
    work_for_an_hour()
    assert sorted(seen) == [*again, "unhandled"]
