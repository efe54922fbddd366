"""Handlers whose process dies under them."""

import json
from collections import Counter
from pathlib import Path

import pytest

from clickstream.admin.dead_letters import LetterFilter, list_letters
from clickstream.consumers.store import Store
from clickstream.consumers.store.groups import read_groups
from clickstream.consumers.store.pending_work import read_states
from clickstream.producers import ClickProducer
from clickstream.schemas import ClickEvent
from support import on_postgresql, wait_for, warm

# A dead worker's lease lapses after a second, and no rebalance waits for it, as each worker reads alone.
WORKER = """
import json, os, signal, sys, threading, time
from functools import partial
from clickstream.admin import work_app
from clickstream.common import leases
from clickstream.common.settings import load_settings
from clickstream.consumers import App
from clickstream.consumers.runtime import members

leases.TERM, members.Worker, app = 1000, partial(members.Worker, alone=True), App()

def call(name, event, ctx):
    with open("calls", "a") as calls:
        calls.write(json.dumps([name, event.user_id, ctx.attempt]) + "\\n")
    ctx.state["count"] = ctx.state.get("count", 0) + 1

{}
work_app(app, load_settings(), threading.Event(), drain=True)
"""


@pytest.fixture
def start(settings, spawn):
    return lambda handlers: spawn(settings, WORKER.format(handlers), program=[warm.PYTHON, "-c"])


def publish(settings, users):
    with ClickProducer(settings) as producer:
        for user in users:
            producer.send(ClickEvent(user_id=user))


def calls():
    return (
        [tuple(json.loads(line)) for line in Path("calls").read_text().splitlines()] if Path("calls").exists() else []
    )


def counts(settings, name, users):
    with Store(settings) as store, store.snapshot() as connection:
        states = read_states(connection, read_groups(connection)[settings.group(name)].generation, users)
    return {user: json.loads(text)["count"] for user, text in states.items()}


def deaths_until_drained(start, handlers):
    return next(deaths for deaths in range(10) if start(handlers).wait(120) == 0)


@on_postgresql
def test_an_event_that_kills_its_process_uses_up_its_attempts_and_no_other_does(settings, start):
    handlers = """
@app.handler("#", start="beginning", attempts=2, backoff="10ms")
def deadly(event, ctx):
    call("deadly", event, ctx)
    time.sleep(0.02)
    if event.user_id == "killer":
        os.kill(os.getpid(), signal.SIGKILL)

@app.handler("#", start="beginning", attempts=1, concurrency=2)
def beside(event, ctx):
    call("beside", event, ctx)
    time.sleep(0.1)
"""
    innocents = [f"u{number}" for number in range(40)]
    publish(settings, [*innocents[:20], "killer", *innocents[20:]])
    assert deaths_until_drained(start, handlers) == 4
    (letter,) = list_letters(settings, LetterFilter())
    assert (letter["groups"], letter["attempts"]) == ([settings.group("deadly")], 2)
    assert "process died" in letter["error"]
    assert [attempt for *who, attempt in calls() if who == ["deadly", "killer"]] == [1, 1, 1, 2]
    others = Counter(call for call in calls() if call[:2] != ("deadly", "killer"))
    assert {attempt for *_, attempt in others} == {1}
    assert max(others.values()) <= 3
    assert counts(settings, "deadly", [*innocents, "killer"]) == dict.fromkeys(innocents, 1)
    assert counts(settings, "beside", [*innocents, "killer"]) == dict.fromkeys([*innocents, "killer"], 1)


def test_a_timer_and_then_its_fallback_that_kill_are_given_up_too(settings, start):
    handlers = """
@app.handler("#", start="beginning", attempts=1, fallback=lambda event, ctx: os._exit(3))
def remind(event, ctx):
    call("remind", event, ctx)
    os._exit(3) if ctx.timer else ctx.schedule("ring", after=0)
"""
    publish(settings, ["a"])
    assert deaths_until_drained(start, handlers) == 4
    (letter,) = list_letters(settings, LetterFilter())
    assert "Then the fallback: its process died" in letter["error"]
    assert counts(settings, "remind", ["a"]) == {"a": 1}


def test_two_kills_from_outside_use_up_no_attempt(settings, start):
    handlers = """
@app.handler("#", start="beginning", attempts=1)
def slow(event, ctx):
    call("slow", event, ctx)
    while not os.path.exists("go"):
        time.sleep(0.05)
"""
    publish(settings, users := list("abcd"))
    for begun in (4, 8):
        worker = start(handlers)
        wait_for(lambda begun=begun: len(calls()) == begun)
        worker.kill()
    Path("go").touch()
    assert deaths_until_drained(start, handlers) == 0
    assert counts(settings, "slow", users) == dict.fromkeys(users, 1)
