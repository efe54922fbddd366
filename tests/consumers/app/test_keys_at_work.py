"""Handlers with `key=`, on Kafka."""

import json
import re
import subprocess
import sys
import threading
import tomllib
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import pytest

from clickstream.admin import apply_topics, work_app
from clickstream.admin.dead_letters import LetterFilter, list_letters, redrive
from clickstream.admin.groups import delete_group, describe_group, list_groups, set_paused
from clickstream.admin.offsets import Target, execute_reset, plan_reset
from clickstream.admin.recover import recover
from clickstream.admin.recover.job import Job
from clickstream.admin.replay import prune
from clickstream.admin.topics.plan import plan_topics
from clickstream.common import ClickstreamError
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.kafka.topics import like_the_pipelines, topic_config
from clickstream.consumers import App, PermanentError
from clickstream.consumers.store import Store, tables
from clickstream.consumers.store.groups import read_groups
from clickstream.consumers.store.pending_work import read_states
from clickstream.producers import ClickProducer
from clickstream.schemas import ClickEvent
from support import ROOT, on_both_databases, on_postgresql, wait_for
from support.pipeline import cli, read_topic, send_raw
from support.recovering import mend

PAGE = (ROOT / "docs/consumers.md").read_text()


def pay(settings, *payments, event_type="pay"):
    with ClickProducer(settings) as producer:
        for user, card in payments:
            producer.send(ClickEvent(user_id=user, event_type=event_type, properties={"card": card}))


def drain(app, settings):
    work_app(app, settings, threading.Event(), drain=True)


@contextmanager
def running(app, settings):
    thread = threading.Thread(target=work_app, args=(app, settings, stop := threading.Event()), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(60)


def watching(seen, key=lambda event: event.properties["card"], **options):
    app = App()

    @app.handler("pay", key=key, **options)
    def watch(event, ctx):
        seen.append(f"{event.user_id} {ctx.key}")

    return app


def own_topic(settings):
    return f"{settings.group('watch')}.by-key"


def reset(settings, **target):
    execute_reset(settings, plan_reset(settings, "watch", Target(**target)), threading.Event())


def test_the_manuals_example(settings):
    alerts = f"{settings.topic.name}-alerts"  # The broker is shared.
    files = dict(re.findall(r"```\w+\n# (\w+\.\w+)\n(.*?)```", PAGE.replace('"alerts"', f'"{alerts}"'), re.DOTALL))
    for name in ("cards.py", "test_cards.py"):
        Path(name).write_text(files[name])
    subprocess.run([sys.executable, "-c", "import test_cards as t; t.test_three_failures_on_one_card()"], check=True)

    settings = settings.replace(**tomllib.loads(files["clickstream.toml"]))
    payments = [("ann", "4242"), ("bob", "4242"), ("ann", "1111"), ("ann", "1111"), ("zoë", "4242")]
    pay(settings, *payments, event_type="payment.failed")
    for command in re.search(r"```sh\n(clickstream topics apply\n.*?)```", PAGE, re.DOTALL)[1].splitlines():
        cli(settings, *command.split()[1:])
    (alert,) = read_topic(settings, alerts)
    assert (alert.key(), alert.value().decode()) == (b"4242", '{"card":"4242","users":["ann","bob","zoë"]}')
    assert {name for name, _ in alert.headers()} == set(re.findall(r"^\| `(\w+-\w+)` \| [A-Z`]", PAGE, re.MULTILINE))
    assert len(Cluster(settings).topic(own_topic(settings)).partitions) == 4


@on_postgresql
def test_each_event_takes_effect_once_under_its_key_through_kills(settings, spawn, monkeypatch, tmp_path):
    output, random, sent = f"{settings.topic.name}-out", Random(16), []
    apply_topics(settings.replace(topics=[{"name": output, "partitions": 2}]))
    for name, value in {"OUTPUT": output, "DIE": tmp_path / "die", "PYTHONPATH": ROOT / "tests"}.items():
        monkeypatch.setenv(name, str(value))
    cards, expected = [f"card-{number}" for number in range(12)], defaultdict(list)

    def send_some():
        with ClickProducer(settings) as producer:
            for number in range(len(sent), len(sent) + 200):
                user, card = f"u{random.randrange(15)}", random.choice(cards)
                # Each user counts from 0, so many share an id.
                its_id, properties = sum(each.user_id == user for each in sent), {"n": number, "card": card}
                sent.append(ClickEvent(user_id=user, event_id=f"e{its_id}", event_type="pay", properties=properties))
                expected[card].append([user, number])
            for event in [*sent[-200:], *random.sample(sent, 10)]:
                producer.send(event)

    def states():
        with Store(settings) as store, store.snapshot() as connection:
            group = read_groups(connection).get(settings.group("watch"))
            found = read_states(connection, group.generation, cards) if group else {}
        return {card: json.loads(text) for card, text in found.items()}

    def done(what="events"):
        return sum(len(state.get(what, [])) for state in states().values())

    workers = [spawn(settings, "work", "support.keyed_app:app") for _ in range(2)]
    send_some()
    wait_for(lambda: done() == len(sent), 90)
    (tmp_path / "die").touch()
    send_some()
    wait_for(lambda: any(worker.poll() is not None for worker in workers))
    workers = [spawn(settings, "work", "support.keyed_app:app"), *workers]
    send_some()
    wait_for(lambda: done() > 400, 90)
    for worker in workers[1:]:
        worker.kill()
    wait_for(lambda: done() >= len(sent) and done("timers") >= len(sent) // 10, 120)
    wait_for(lambda: describe_group(settings, "watch")["lag"] == 0)

    assert len(read_topic(settings, own_topic(settings))) > len(sent)
    for card, state in states().items():
        assert sorted(state["events"], key=lambda each: each[0]) == sorted(expected[card], key=lambda each: each[0])
        assert sorted(state.get("timers", [])) == sorted(each for each in expected[card] if each[1] % 10 == 0)

    def emitted():
        return {(dict(m.headers())["event-id"], json.loads(m.value())["n"]) for m in read_topic(settings, output)}

    wait_for(lambda: len(emitted()) >= len(sent))
    assert sorted(number for _, number in emitted()) == list(range(len(sent)))


def test_a_timer_waits_for_an_event_that_is_still_in_the_first_step(settings):
    app, seen, is_held, may_go = App(), [], threading.Event(), threading.Event()

    def card(event):
        if event.user_id == "slow":
            is_held.set()
            may_go.wait(60)
        return event.properties["card"]

    @app.handler("pay", key=card, start="beginning")
    def watch(event, ctx):
        seen.append(ctx.timer or event.user_id)
        if event.user_id == "slow":
            ctx.cancel("remind")
        elif not ctx.timer:
            is_held.wait(20)
            now = datetime.now(UTC) - ctx.now  # Just after the other event was sent.
            ctx.schedule("remind", after=now)
            ctx.schedule("later", after=now, priority=-1)

    @app.handler("pay", start="beginning")
    def plain(event, ctx):
        """Its timer shows that the other's would have fired by now."""
        if ctx.timer:
            may_go.set()
        elif event.user_id == "slow":
            is_held.wait(20)
            ctx.schedule("go", after=2)

    pay(settings, ("ann", "a"))
    with running(app, settings):
        wait_for(lambda: seen)
        pay(settings, ("slow", "a"))
        wait_for(lambda: "later" in seen)
    assert seen == ["ann", "slow", "later"]


def test_failures_of_both_steps_are_redriven_under_the_handlers_name(settings):
    app, seen, is_mended = App(), [], False

    @app.handler(
        "pay", key=lambda event: {"a": "A", "b": "B" if is_mended else []}[event.properties["card"]], start="beginning"
    )
    def watch(event, ctx):
        if not is_mended:
            raise PermanentError("not yet")
        seen.append(f"{event.user_id} {ctx.key}")

    pay(settings, ("ann", "a"), ("bob", "b"))
    drain(app, settings)
    letters = list_letters(settings, only := LetterFilter(group="watch"))
    assert sorted(letter["reason"] for letter in letters) == ["handler_failed", "key_failed"]
    is_mended = True
    assert (len(redrive(settings, only)), redrive(settings, only)) == (2, [])
    drain(app, settings)
    assert sorted(seen) == ["ann A", "bob B"]


def test_a_record_that_the_first_step_cannot_read_is_the_handlers_dead_letter(settings):
    app = watching(seen := [], start="beginning")
    event = {"userId": "ann", "eventType": "pay", "timestamp": "soon", "properties": {"card": "a"}}
    send_raw(settings, [json.dumps(event).encode()], b"ann")
    drain(app, settings)
    cli(settings, "dlq", "export", "letters.jsonl", "--group", "watch")
    Path("letters.jsonl").write_text(Path("letters.jsonl").read_text().replace("soon", datetime.now(UTC).isoformat()))
    cli(settings, "dlq", "redrive", "--from-file", "letters.jsonl", "--group", "watch")
    drain(app, settings)
    assert seen == ["ann a"]
    assert [letter["resolved"] for letter in list_letters(settings, LetterFilter(group="watch"))] == [True]


def test_commands_take_both_steps_as_one(settings):
    app = watching(seen := [])
    pay(settings, ("early", "a"))
    drain(app, settings)
    pay(settings, ("ann", "a"))
    drain(app, settings)
    pay(settings, ("bob", "a"))
    assert (seen, describe_group(settings, "watch")["lag"]) == (["ann a"], 1)

    reset(settings, to_latest=True)
    pay(settings, ("cy", "b"))
    drain(app, settings)
    assert seen == ["ann a", "cy b"]

    seen.clear()
    set_paused(settings, "watch", True)
    assert [group["paused"] for group in list_groups(settings) if settings.owns(group["group"])] == [True, True]
    reset(settings, to_earliest=True)
    set_paused(settings, "watch", False)
    drain(app, settings)
    assert sorted(seen) == ["ann a", "bob a", "cy b", "early a"]

    with pytest.raises(ClickstreamError, match=r"Adding or removing key=(.|\n)*groups delete"):
        drain(watching(seen, key=None), settings)
    with pytest.raises(ClickstreamError, match="is the first step of"):
        delete_group(settings, "watch-by-key", lambda loss: True)
    delete_group(settings, "watch", lambda loss: True)
    assert not [group for group in list_groups(settings) if settings.owns(group["group"])]
    wait_for(lambda: own_topic(settings) not in Cluster(settings).metadata().topics)


def test_a_topic_that_others_manage_is_asked_for_and_a_lost_one_is_recovered(settings):
    app, unmanaged = watching(seen := [], start="beginning"), settings.replace(topic={"manage": False})
    pay(settings, ("ann", "a"))
    with pytest.raises(ClickstreamError, match=f"needs the topic {own_topic(settings)}(.|\n)*with 4 partition"):
        drain(app, unmanaged)
    drain(app, settings)
    assert recover(Job(settings, app))["damage"] == []

    cluster = Cluster(settings)
    cluster.admin.delete_topics([own_topic(settings)])[own_topic(settings)].result()
    wait_for(lambda: own_topic(settings) not in cluster.metadata().topics)
    assert f"offsets reset {settings.group('watch-by-key')} --to-datetime" in mend(settings)[-1]["lost"]
    pay(settings, ("bob", "a"))
    drain(app, unmanaged)
    assert seen == ["ann a", "bob a"]
    execute_reset(settings, plan_reset(settings, "watch-by-key", Target(to_earliest=True)), threading.Event())
    drain(app, settings)
    assert (len(read_topic(settings, own_topic(settings))), seen) == (3, ["ann a", "bob a"])

    for file in settings.data_dir.glob("store.db*"):
        file.unlink()
    pay(settings, ("cy", "a"))
    assert [damage["mended"] for damage in recover(Job(settings, app), execute=True)["damage"]] == [True, True]
    drain(app, settings)
    assert seen == ["ann a", "bob a", "cy a"]


def test_its_topic_follows_the_settings_of_the_pipelines_but_keeps_its_partitions(settings):
    settings = settings.replace(topic={"config": {"segment.ms": 3_600_000}})
    drain(watching([]), settings)
    assert topic_config(cluster := Cluster(settings), own_topic(settings))["segment.ms"] == "3600000"
    settings = settings.replace(topic={"retention": "30d", "partitions": 5, "config": {"max.message.bytes": 2 << 20}})
    changed = {change.setting for change in apply_topics(settings, bool) if change.topic == own_topic(settings)}
    assert changed == {"retention.ms", "max.message.bytes"}
    assert topic_config(cluster, own_topic(settings))["retention.ms"] == str(30 * 86_400_000)
    assert plan_topics(settings) == []

    checked = settings.replace(topic={"config": {"confluent.value.schema.validation": True}})
    assert like_the_pipelines(checked, own_topic(settings), 4).config == settings.topic.config


@on_both_databases
def test_both_steps_outlast_a_lost_tail_and_pruning(settings):
    app, seen = App(), []

    @app.handler("pay", key=lambda event: event.properties["card"], start="beginning")
    def watch(event, ctx):
        ctx.state = [*(ctx.state or []), event.user_id]
        seen.append(sorted(ctx.state))

    def with_old_ids():
        with Store(settings) as store, store.snapshot() as connection:
            old = tables.state.select().where(tables.state.c.hour <= long_ago.timestamp() // 3600)
            return len({row.generation for row in connection.execute(old)})

    card, long_ago = "x" * 1024, datetime.now(UTC) - timedelta(days=9)
    with ClickProducer(settings) as producer:
        producer.send(ClickEvent(user_id="ann", event_type="pay", timestamp=long_ago, properties={"card": card}))
    drain(app, settings)
    with Store(settings) as store, store.transaction() as connection:  # As if the records that they read were others.
        connection.execute(tables.offsets.update().values(mark=tables.offsets.c.mark - 1))
    pay(settings, ("ann", None))
    with pytest.raises(ClickstreamError, match="clickstream recover"):
        drain(app, settings)
    assert [damage["part"] for damage in mend(settings, app)] == ["kafka", "kafka"]
    drain(app, settings)
    assert (seen, with_old_ids()) == ([["ann"]], 2)

    prune(settings, datetime.now(UTC) - timedelta(days=2), threading.Event())
    assert with_old_ids() == 0
    pay(settings, ("bob", card))
    drain(app, settings)
    assert seen == [["ann"], ["ann", "bob"]]


def test_json_for_a_topic_that_is_missing_waits_and_holds_up_no_other(settings, caplog):
    app, missing = App(), f"{settings.topic.name}-missing"

    @app.handler("pay", start="beginning")
    def tell(event, ctx):
        ctx.emit({"card": event.properties["card"]}, topic=missing)
        ctx.emit(ClickEvent(user_id=event.user_id, event_type="told"))

    pay(settings, ("ann", "a"))
    with running(app, settings):
        wait_for(lambda: len(read_topic(settings)) == 2 and f"no topic {missing!r}" in caplog.text)
        apply_topics(settings.replace(topics=[{"name": missing, "partitions": 1}]))
        wait_for(lambda: [(m.key(), m.value()) for m in read_topic(settings, missing)] == [(b"ann", b'{"card":"a"}')])
