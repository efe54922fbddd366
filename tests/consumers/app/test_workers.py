import asyncio
import json
import re
import threading
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from itertools import count, pairwise
from random import Random
from urllib.request import urlopen

from clickstream.admin import apply_topics, work_app
from clickstream.admin.dead_letters import LetterFilter, list_letters, redrive
from clickstream.admin.groups import describe_group
from clickstream.analytics import stats
from clickstream.common.times import now_ms
from clickstream.consumers import App
from clickstream.consumers.app.app import consumers_of
from clickstream.consumers.app.dispatcher import Dispatcher
from clickstream.consumers.app.handlers import HandlerProjection
from clickstream.consumers.runtime.groups import Groups
from clickstream.consumers.runtime.worker import Worker
from clickstream.consumers.store import Store, tables
from clickstream.consumers.store.groups import read_groups
from clickstream.consumers.store.pending_work import read_states
from clickstream.producers import ClickProducer
from clickstream.schemas import ClickEvent, decode_message
from support import ROOT, on_both_databases, wait_for
from support.pipeline import cli, cli_json, read_topic


def publish(settings, *events):
    with ClickProducer(settings) as producer:
        for event in events:
            producer.send(event)


def click(user="a", number=None, **fields):
    return ClickEvent(user_id=user, event_id=number, **fields)


def states(settings, name, users):
    with Store(settings) as store, store.snapshot() as connection:
        group = read_groups(connection).get(settings.group(name))
        found = read_states(connection, group.generation, users) if group else {}
    return {user: json.loads(text) for user, text in found.items()}


@contextmanager
def running(app, settings, **options):
    stop = threading.Event()
    thread = threading.Thread(target=work_app, args=(app, settings, stop), kwargs=options, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(60)
        assert not thread.is_alive()


def drain(app, settings):
    work_app(app, settings, threading.Event(), drain=True)


def work_of(settings, name):
    return describe_group(settings, name)["work"]


@on_both_databases
def test_everything_takes_effect_once_and_in_order_through_failures_kills_and_rebalances(settings, spawn, monkeypatch):
    output, random = f"{settings.topic.name}-out", Random(4)
    apply_topics(settings.replace(topics=[{"name": output, "partitions": 2}]))
    monkeypatch.setenv("OUTPUT", output)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    users, numbers, sent = [f"u{number}" for number in range(40)], count(), []

    def send_some():
        for number in [next(numbers) for _ in range(120)]:
            properties = {"n": number, "is_poison": number % 97 == 96}
            sent.append(click(random.choice(users), number, event_type="step", properties=properties))
        publish(settings, *sent[-120:], *random.sample(sent, 10))

    def progress():
        return sum(len(state["events"]) for state in states(settings, "plain", users).values())

    def start():
        return spawn(settings, "work", "support.chaotic_app:app")

    workers = [start(), start()]
    for ending in ("kill", "terminate", "kill"):
        before = progress()
        send_some()
        wait_for(lambda before=before: progress() > before)
        send_some()
        time.sleep(random.uniform(0, 0.5))
        assert workers[0].poll() is None
        getattr(workers.pop(0), ending)()
        workers.append(start())

    good = defaultdict(list)
    for event in sent:
        if not event.properties["is_poison"]:
            good[event.user_id].append(event.properties["n"])
    poison, timers = len(sent) - sum(map(len, good.values())), sum(n % 5 == 0 for ns in good.values() for n in ns)
    idle = {"waiting": 0, "running": 0, "scheduled": 0, "failed": poison}
    for name in ("plain", "awaiting"):
        wait_for(lambda name=name: {"lag": 0, "work": idle}.items() <= describe_group(settings, name).items(), 180)
        found = states(settings, name, users)
        assert {user: state["events"] for user, state in found.items()} == good
        assert {user: sorted(found[user].get("timers", [])) for user in good} == {
            user: [number for number in good[user] if number % 5 == 0] for user in good
        }
    wait_for(
        lambda: (
            len({decode_message(m).event_id for m in read_topic(settings, output)}) == 2 * (len(sent) - poison + timers)
        )
    )
    wait_for(lambda: [len(letter["groups"]) for letter in list_letters(settings, LetterFilter())] == [2] * poison)
    wait_for(lambda: describe_group(settings, "total")["lag"] == 0)
    totals = {row["value"]: row["sum"] for row in stats(settings, by="total", limit=100)["breakdown"]}
    assert totals == {user: sum(e.properties["n"] for e in sent if e.user_id == user) for user in good}
    keys = states(settings, "beat", ["cron"])["cron"]["keys"]
    assert len(keys) == len(set(keys)) > 1


def test_a_new_handler_starts_at_the_end_even_of_an_empty_topic(settings):
    first, second, seen = App(), App(), defaultdict(list)
    first.handler("#", name="early")(lambda event, ctx: seen["early"].append(event.event_id))
    second.handler("#", name="late")(lambda event, ctx: seen["late"].append(event.event_id))
    second.handler("#", name="all", start="beginning")(lambda event, ctx: seen["all"].append(event.event_id))
    for number in (1, 2):
        drain(first if number == 1 else second, settings)
        publish(settings, click(number=number))
    drain(first, settings)
    drain(second, settings)
    assert seen == {"early": ["1", "2"], "late": ["2"], "all": ["1", "2"]}


@on_both_databases
def test_after_a_reset_a_running_handler_sees_events_afresh_with_the_same_keys(settings):
    app, keys = App(), []

    @app.handler("#", start="beginning")
    def tally(event, ctx):
        keys.append(ctx.idempotency_key)
        ctx.state["count"] = ctx.state.get("count", 0) + 1

    publish(settings, click(number=1), click(number=2), click(number=1))
    with running(app, settings):
        wait_for(lambda: states(settings, "tally", ["a"]) == {"a": {"count": 2}})
        cli(settings, "offsets", "reset", "tally", "--to-earliest", "--execute")
        wait_for(lambda: states(settings, "tally", ["a"]) == {"a": {"count": 4}})
        cli(settings, "offsets", "reset", "tally", "--to-offset", 1, "--clear-state", "--execute")
        wait_for(lambda: len(keys) == 6 and states(settings, "tally", ["a"]) == {"a": {"count": 2}})
    assert keys == [*keys[:2], *keys[:2], keys[1], keys[0]]


@on_both_databases
def test_a_redrive_reaches_only_the_handler_that_failed_and_only_once(settings):
    app, seen, is_mended = App(), [], threading.Event()
    app.handler("#", name="sound", start="beginning")(lambda event, ctx: seen.append("sound"))

    @app.handler("#", start="beginning", attempts=2, backoff="10ms")
    def broken(event, ctx):
        assert is_mended.is_set(), "not yet"
        seen.append("broken")

    publish(settings, click(number=1, url="/x"))
    drain(app, settings)
    (letter,) = cli_json(settings, "dlq", "list", "--group", "broken")
    assert (letter["reason"], letter["attempts"], work_of(settings, "broken")["failed"]) == ("handler_failed", 2, 1)
    assert cli_json(settings, "dlq", "show", letter["id"])["event"]["url"] == "/x"
    is_mended.set()
    assert [len(redrive(settings, LetterFilter(), dry_run=dry_run)) for dry_run in (True, False, False)] == [1, 1, 0]
    drain(app, settings)
    assert (seen, work_of(settings, "broken")["failed"]) == (["sound", "broken"], 0)


def test_attempts_are_counted_across_restarts(settings):
    app, attempts = App(), []

    @app.handler("#", start="beginning", attempts=2, backoff="3s")
    def failing(event, ctx):
        attempts.append(ctx.attempt)
        raise OSError

    publish(settings, click())
    with running(app, settings):
        wait_for(lambda: attempts)
    drain(app, settings)
    assert attempts == [1, 2]


def test_a_hanging_attempt_holds_its_user_and_nobody_else(settings, caplog):
    app, seen, released = App(), defaultdict(list), threading.Event()

    @app.handler("#", start="beginning", timeout="200ms", backoff="10ms")
    def hanging(event, ctx):
        assert 0 < ctx.time_left <= 0.2
        seen[event.user_id].append((event.event_id, ctx.attempt))
        if event.user_id == "slow":
            released.wait()
        ctx.state["count"] = ctx.state.get("count", 0) + 1

    @app.handler("#", start="beginning", timeout="50ms", attempts=1)
    async def cancelled(event, ctx):
        if event.event_id == "1":
            await asyncio.Event().wait()

    with caplog.at_level("INFO"), running(app, settings):
        publish(settings, click("slow", 1), click("slow", 2))
        address = wait_for(lambda: re.search(r"http://\S+", caplog.text))[0]
        overrunning = f'clickstream_handler_overrunning{{group="{settings.group("hanging")}"}} 1.0'
        wait_for(lambda: overrunning in urlopen(f"{address}/metrics").read().decode())
        publish(settings, *(click(user) for user in range(50)))
        wait_for(lambda: len(states(settings, "hanging", list(map(str, range(50))))) == 50)
        wait_for(lambda: work_of(settings, "hanging") == {"waiting": 1, "running": 1, "scheduled": 0, "failed": 0})
        (letter,) = wait_for(lambda: list_letters(settings, LetterFilter()))
        assert "longer than 0.05 s" in letter["error"]
        released.set()
        wait_for(lambda: states(settings, "hanging", ["slow"]) == {"slow": {"count": 2}})
    assert seen["slow"] == [("1", 1), ("1", 2), ("2", 1)]


def test_a_full_backlog_pauses_reading_and_loses_nothing(settings):
    app, seen, released = App(), [], threading.Event()

    @app.handler("#", start="beginning", backlog=20, user_backlog=5, concurrency=3, timeout="5m")
    def slow(event, ctx):
        seen.append((event.user_id, int(event.event_id)))
        released.wait()

    publish(settings, *(click(number % 7, number) for number in range(300)))
    with running(app, settings):
        wait_for(lambda: seen and describe_group(settings, "slow")["lag_seconds"] > 9)
        assert (describe_group(settings, "slow")["lag"], work_of(settings, "slow")["waiting"]) == (280, 20 - len(seen))
        assert len(seen) <= 3
        released.set()
        wait_for(lambda: len(seen) >= 300)
    assert sorted(seen, key=lambda pair: pair[0]) == sorted((str(number % 7), number) for number in range(300))


def test_a_timer_waits_for_the_backlog_that_may_cancel_it(settings):
    app, seen = App(), []

    @app.handler("add", "buy", start="beginning")
    def remind(event, ctx):
        seen.append((event.user_id, event.event_type))
        if not ctx.timer:
            ctx.schedule("reminder", after="1h") if event.event_type == "add" else ctx.cancel("reminder")

    publish(settings, click("buyer", event_type="add"), click("leaver", event_type="add"))
    with running(app, settings):
        wait_for(lambda: len(seen) == 2)
        wait_for(lambda: work_of(settings, "remind")["scheduled"] == 2)
    publish(settings, click("buyer", event_type="buy"))
    with Store(settings) as store, store.transaction() as connection:
        connection.execute(tables.work.update().values(due=now_ms()))  # The hour is up.
    wait_for(lambda: work_of(settings, "remind")["waiting"] == 2)
    drain(app, settings)
    assert sorted(seen[2:]) == [("buyer", "buy"), ("leaver", "reminder")]


def test_two_workers_share_a_rate_and_never_overlap_on_a_user(settings):
    app, spans = App(), defaultdict(list)

    @app.handler("#", start="beginning", rate="40/s")
    def call(event, ctx):
        began = time.monotonic()
        time.sleep(0.05)
        spans[event.user_id].append((began, time.monotonic(), int(event.event_id)))

    publish(settings, *(click(number % 20, number) for number in range(300)))
    with running(app, settings):
        wait_for(lambda: spans)
        with running(app, settings):
            wait_for(lambda: sum(map(len, list(spans.values()))) >= 300)
            assert len(describe_group(settings, "call")["members"]) == 2
    for calls in spans.values():
        assert all(before[1] <= after[0] and before[2] < after[2] for before, after in pairwise(calls))
    # A slow machine only makes it fewer.
    starts = sorted(call[0] for calls in spans.values() for call in calls)
    assert max(sum(first <= start < first + 2 for start in starts) for first in starts) <= 2 * 40 + 10


def test_a_worker_has_only_its_part_of_a_rate_in_a_new_group_and_as_soon_as_it_gives_up_a_partition(settings):
    app = App()
    app.handler("#", name="call", start="beginning", rate="40/s")(lambda event, ctx: None)
    (handler,) = consumers_of(app, ())
    with Store(settings) as store, closing(Dispatcher(settings, store, handler)) as other:
        dispatcher, shares = Dispatcher(settings, store, handler), []
        projection = HandlerProjection(settings, store, dispatcher)
        assert other.claim([0, 1]) == [0, 1]

        def give_up_one(offsets):
            if dispatcher.held:
                shares.append(dispatcher.attempts.throttle.share)
                projection.forget([3])
                shares.append(dispatcher.attempts.throttle.share)
            return bool(shares)

        Worker(settings, projection, alone=True).run(threading.Event(), give_up_one)
    assert shares == [2 / 4, 1 / 4]


def test_a_retried_timer_still_holds_its_user_after_a_restart_and_a_wrapped_fallback_is_awaited(settings):
    app, seen = App(), []

    async def note(event):
        seen.append(f"gave up {event.event_type}")

    @app.handler("#", start="beginning", attempts=2, backoff="8s", fallback=lambda event, ctx: note(event))
    async def remind(event, ctx):
        seen.append(event.event_type)
        assert not ctx.timer
        if event.event_type == "first":
            ctx.schedule("ring", after=0)

    publish(settings, click(event_type="first"))
    with running(app, settings):
        wait_for(lambda: "ring" in seen)
    publish(settings, click(event_type="second"))
    drain(app, settings)
    assert seen == ["first", "ring", "ring", "gave up ring", "second"]


def test_skipping_to_the_end_skips_what_is_waiting_too(settings):
    app = App()
    app.handler("#", name="failing", start="beginning", backoff="1h", max_backoff="1h")(lambda event, ctx: 1 / 0)
    publish(settings, click(), click())
    with running(app, settings):
        wait_for(lambda: settings.group("failing") in Groups(settings).names)
        wait_for(lambda: work_of(settings, "failing")["waiting"] == 2)
    assert "2 event(s)" in cli(settings, "offsets", "reset", "failing", "--to-latest", "--execute").stderr
    assert work_of(settings, "failing")["waiting"] == 0
