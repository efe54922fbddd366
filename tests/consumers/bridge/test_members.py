"""A bridge as a consumer group, on real Kafka."""

import json
import random
import re
import shlex
import signal
import threading
import tomllib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from urllib.request import urlopen

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from clickstream.admin import preview_bridge, work_app, work_bridge
from clickstream.admin.configuration import shown_settings
from clickstream.admin.dead_letters import LetterFilter, list_letters, redrive
from clickstream.admin.local import LocalKafka
from clickstream.analytics import stats
from clickstream.common import ClickstreamError, Settings
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.kafka.properties import producer_properties
from clickstream.common.kafka.topics import topic_config
from clickstream.consumers import App
from clickstream.consumers.runtime.groups import Groups
from clickstream.consumers.runtime.sources import Source
from clickstream.consumers.store import Store
from clickstream.producers.client import sender
from support import ROOT, wait_for
from support.bridging import as_bytes, bridged, drain_bridge, make_topic, produce
from support.pipeline import cli, cli_json, drain, environment, read_topic

ALL = LetterFilter()


def totals(settings, *names):
    drain(settings)
    found = stats(settings, check_lag=False)["totals"]
    return [found[name] for name in names]


def sent(settings):
    return sum(Cluster(settings).end_offsets(settings.topic.name, range(4)).values())


def test_the_examples_of_the_docs(settings, topic, monkeypatch, capsys, tmp_path):
    page = (ROOT / "docs" / "bridge.md").read_text().replace("bridge-app-events", f"bridge-{topic.replace('.', '_')}")
    blocks = re.findall(r"```(\w+)\n(.*?)```", page.replace("app-events", topic), re.DOTALL)
    assert [kind for kind, _ in blocks] == ["json", "sh", "toml", "python", "json", "sh"]
    first, commands, entries, program, second, mending = (text for _, text in blocks)

    def run(lines):
        return [cli(settings, *shlex.split(line)[1:]).stdout for line in lines.splitlines()]

    produce(settings, topic, [first.encode()])
    dry_run, *others = commands.splitlines()
    assert re.search(r"url +ctx\.page.*ann +page_view +/thanks", run(dry_run)[0], re.DOTALL)
    assert not sent(settings)
    assert not settings.data_dir.exists()
    assert topic in run("\n".join(others))[1]
    (event,) = bridged(settings)
    assert (event.event_type, str(event.revenue), event.timestamp.hour) == ("purchase", "19.99", 10)

    (tmp_path / "clickstream.toml").write_text(entries)
    for name, value in environment(settings).items():
        monkeypatch.setenv(name, value)
    exec(program, {})
    assert capsys.readouterr().out == "{'purchase': 1}\n"

    produce(settings, topic, [second.encode()])
    _, listed, _, redriven = run(mending)
    assert "neither a userId" in listed
    assert redriven == "1 record(s) were sent again.\n"
    assert {(event.user_id, event.url) for event in bridged(settings)} == {("ann", "/thanks"), ("bob", "/tea")}
    assert len(tomllib.loads(entries)["bridges"]) == 2


def test_kills_at_any_moment_neither_lose_nor_double_a_count_and_keep_each_users_order(settings, topic, spawn):
    # No record has an id or a time, so the duplicate check rests on what the bridge makes.
    count, chance = 12_000, random.Random(3)
    records = [{"uid": f"u{chance.randrange(500)}", "n": n, "revenue": 1} for n in range(count)]
    settings, cluster = settings.replace(worker={"batch_size": 1000}), Cluster(settings)
    for start in range(0, count, 4000):
        process = spawn(settings, "bridge", topic)
        wait_for(lambda log=process.log: "Reading partitions" in log())
        # While the store is locked, the bridge can send and cannot commit. Otherwise the kill comes at random.
        with Store(settings) as store, nullcontext() if start else store.transaction():
            goal = sent(settings) + (chance.randrange(1, 3000) if start else 1)
            produce(settings, topic, records[start : start + 4000], key=lambda record: record["uid"])
            wait_for(lambda goal=goal: sum(cluster.end_offsets(settings.topic.name, range(4)).values()) >= goal)
            process.kill()
            process.wait()
    drain_bridge(settings, topic)
    assert (stored := sent(settings)) > count
    assert totals(settings, "events", "revenue", "duplicates") == [count, count, stored - count]

    order = defaultdict(dict)
    for event in bridged(settings):
        order[event.user_id].setdefault(event.properties["n"])
    assert all(list(numbers) == sorted(numbers) for numbers in order.values())
    assert all(record.key() in record.value() for record in read_topic(settings))

    group = f"bridge-{topic.replace('.', '_')}"
    cli(settings, "offsets", "reset", group, "--to-earliest", "--execute")
    drain_bridge(settings, topic)
    assert totals(settings, "events", "duplicates") == [count, stored]


def test_it_is_a_group_that_lags_pauses_and_reports_and_handlers_see_its_events(settings, topic, spawn):
    settings = settings.replace(bridges=[{"topic": topic}, {"topic": "missing"}])
    produce(settings, topic, [{"uid": "ann"}, None])
    process, group = spawn(settings, "bridge"), settings.group(f"bridge-{topic.replace('.', '_')}")
    wait_for(lambda: sent(settings) == 1 and "has no topic 'missing'" in process.log())
    cli(settings, "groups", "pause", group)
    wait_for(lambda: "Paused" in process.log())
    produce(settings, topic, [{"uid": "bob"}] * 2)
    assert Groups(settings).describe(group)["lag"] == 2
    cli(settings, "groups", "resume", group)
    wait_for(lambda: Groups(settings).describe(group)["lag"] == 0)
    with urlopen(re.search(r"http://127\.0\.0\.1:\d+", process.log())[0] + "/metrics") as reply:
        served = reply.read().decode()
    assert f'clickstream_bridge_skipped_total{{group="{group}",reason="a tombstone"}} 1.0' in served
    assert f'clickstream_lag_records{{group="{group}"}}' in served
    process.send_signal(signal.SIGTERM)
    process.wait(30)

    app, seen = App(), []

    @app.handler("page_view", start="beginning")
    def see(event, ctx):
        seen.append(event.user_id)

    work_app(app, settings, threading.Event(), drain=True)
    assert sorted(seen) == ["ann", "bob", "bob"]


def test_it_outlasts_a_client_that_fails_for_good_and_loses_nothing(settings, topic, monkeypatch, caplog):
    def limit_batches(size):
        entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", settings.topic.name, incremental_configs=[entry])
        cluster.admin.incremental_alter_configs([resource])[resource].result()
        wait_for(lambda: topic_config(cluster, settings.topic.name)["max.message.bytes"] == str(size))

    cluster = Cluster(settings)
    limit_batches(100)
    produce(settings, topic, [{"uid": "ann", "revenue": 5}])
    # With this property, any refused batch is fatal to the client.
    gapless = {"enable.gapless.guarantee": True}
    monkeypatch.setattr(sender, "producer_properties", lambda given: producer_properties(given) | gapless)
    with ThreadPoolExecutor(1) as thread:
        bridging = thread.submit(drain_bridge, settings, topic)
        try:
            wait_for(lambda: "was replaced" in caplog.text or bridging.done())
        finally:
            limit_batches(1 << 20)
        bridging.result()
    assert "was replaced" in caplog.text
    assert totals(settings, "events", "revenue") == [1, 5]
    assert not list_letters(settings, ALL)


def test_a_transactional_topic_gives_only_what_was_committed(settings, topic):
    producer = Producer(producer_properties(settings) | {"transactional.id": topic, "message.timeout.ms": 30_000})
    producer.init_transactions(30)
    for user, end in (("ann", producer.commit_transaction), ("bob", producer.abort_transaction)):
        producer.begin_transaction()
        producer.produce(topic, as_bytes({"uid": user}), partition=0)
        producer.flush(30)
        end(30)
    wait_for(lambda: Cluster(settings).end_offsets(topic, [0]) == {0: 4})
    drain_bridge(settings, topic)
    assert [event.user_id for event in bridged(settings)] == ["ann"]


def test_another_cluster_may_have_a_topic_of_our_name_and_be_compacted_beneath_the_offset(settings, tmp_path):
    other = LocalKafka(tmp_path / "other", throwaway=True, properties={"log.cleaner.backoff.ms": 100})
    try:
        other.start()
        theirs = Settings(kafka={"bootstrap_servers": other.bootstrap_servers})
        compacted = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
        name = make_topic(theirs, settings.topic.name, 1, **compacted)
        settings = settings.replace(bridges=[{"topic": name, "kafka": {"bootstrap_servers": other.bootstrap_servers}}])
        for user, codec in (("ann", "gzip"), ("bob", "snappy")):
            produce(theirs, name, [{"uid": user}, {"nobody": 1}][: 1 + (user == "ann")], key=str, compression=codec)
        drain_bridge(settings, name)

        def is_compacted():
            produce(theirs, name, [None], key=lambda _: str({"uid": "bob"}))
            return not any(b"bob" in (record.value() or b"") for record in read_topic(theirs, name))

        wait_for(is_compacted)
        produce(theirs, name, [{"uid": "eve"}], compression="zstd")
        drain_bridge(settings, name)
        assert totals(settings, "events", "visitors") == [3, 3]
        assert [letter["reason"] for letter in list_letters(settings, ALL)] == ["invalid_event"]
        assert redrive(settings, ALL) == []
    finally:
        other.stop()


def test_our_own_topics_are_refused_under_any_address(settings):
    for name, words in ((settings.topic.name, "own topic"), (settings.dead_letter_topic, "dlq redrive")):
        for options in ({}, {"kafka": {"bootstrap_servers": settings.kafka.bootstrap_servers}}):
            with pytest.raises(ClickstreamError, match=words):
                drain_bridge(settings, name, **options)
    assert "own topic" in cli(settings, "bridge", settings.topic.name, "--dry-run", status=1).stderr


def test_a_mapping_that_does_not_fit_stops_before_anything_is_written(settings, topic):
    produce(settings, topic, [{"who": "ann", "order": {"total": 5}}, *[{"who": "ann", "ctx": {"page": "/"}}] * 1500])
    for options, words in (
        ([], "No event can be made from 1,501 record(s)"),
        (["--map", "userId=woh"], "--map userId=woh matches nothing"),
        (["--map", "userId=who", "--map", "url=ctx.pgae"], "Did you mean 'ctx.page'?"),
    ):
        for mode in ("--drain", "--dry-run"):
            assert words in cli(settings, "bridge", topic, *options, mode, status=1).stderr
    assert "is not a field" in cli(settings, "bridge", topic, "--map", "usr=who", status=2).stderr
    assert (sent(settings), read_topic(settings, settings.dead_letter_topic)) == (0, [])
    assert not [name for name in Groups(settings).names if name.startswith(settings.group("bridge"))]

    # Only the oldest record has an order, and none has had a title.
    fields = {"userId": "who", "revenue": "order.total"}
    assert preview_bridge(settings, topic, map=fields)["problem"] is None
    drain_bridge(settings, topic, map=fields | {"title": "heading"}, check=False)
    drain_bridge(settings, topic, map=fields | {"title": "heading"})
    assert totals(settings, "events", "revenue") == [1501, 5]


def test_a_topic_that_was_empty_is_checked_on_its_first_records(settings, topic, spawn):
    process = spawn(settings, "bridge", topic, "--map", "userId=woh")
    wait_for(lambda: "Reading partitions" in process.log())
    produce(settings, topic, [{"who": "ann"}] * 50)
    assert process.wait(60) == 1
    assert "No event can be made" in process.log()
    assert len(list_letters(settings, ALL)) < 20


def test_dead_letters_go_through_the_mended_map_or_are_mended_in_their_own_shape(settings, topic, tmp_path):
    records = [{"uid": "ann"}, {"buyer": "bob"}, {"uid": "eve", "ts": "soon", "ctx": {"page": "/a"}}, b"\xff"]
    produce(settings, topic, records)
    drain_bridge(settings, topic)
    assert redrive(settings, ALL) == []
    settings = settings.replace(bridges=[{"topic": topic, "map": {"userId": "uid|buyer", "url": "ctx.page"}}])
    assert len(redrive(settings, ALL, dry_run=True)) == 1
    assert sent(settings) == 1
    assert len(redrive(settings, ALL)) == 1

    cli(settings, "dlq", "export", file := tmp_path / "letters.jsonl")
    late, _ = lines = list(map(json.loads, file.read_text().splitlines()))
    assert late.items() > records[2].items()
    late["ts"] = None
    file.write_text("\n".join(map(json.dumps, lines)))
    group = f"bridge-{topic.replace('.', '_')}"
    assert cli_json(settings, "dlq", "redrive", "--from-file", file, "--group", group)["redriven"] == 1
    assert [letter["resolved"] for letter in list_letters(settings, ALL)] == [True, True, False]

    # Reading the topic again with the mended map gives the redriven event the same id and time.
    cli(settings, "offsets", "reset", group, "--to-earliest", "--execute")
    drain_bridge(settings, topic)
    assert totals(settings, "events", "visitors", "duplicates") == [3, 3, 2]
    assert [letter["resolved"] for letter in list_letters(settings, ALL)] == [True, True, False]


def test_a_new_bridge_says_what_it_has_guessed_and_can_start_at_the_end(settings, topic, caplog):
    produce(settings, topic, [{"uid": "ann"}])
    drain_bridge(settings, topic, start="end")
    assert "each is a page view" in caplog.text
    produce(settings, topic, [{"uid": "bob"}])
    work_bridge(settings.replace(bridges=[{"topic": topic}]), threading.Event(), drain=True)
    assert [event.user_id for event in bridged(settings)] == ["bob"]


def test_a_bridges_secrets_are_masked_and_another_cluster_gets_none_of_ours():
    ours = Settings(kafka={"client": {"sasl.password": "ours"}}, schema_registry={"url": "https://ours.example"})
    kafka = {"bootstrap_servers": "theirs.example:9092", "client": {"sasl.password": "hush", "sasl.username": "me"}}
    entries = [{"topic": "a", "kafka": kafka}, {"topic": "b", "schema_registry": {"url": "https://me:hush@r.example"}}]
    settings = ours.replace(bridges=entries).replace(count_bots=True)
    shown = json.dumps(list(shown_settings(settings)))
    assert "hush" not in shown
    assert '"kafka.client.sasl.username": "me"' in shown
    source = Source.named(settings, "a").settings(settings)
    assert (source.kafka.client, source.schema_registry.url) == (kafka["client"], None)
    for wrong, words in (([entries[0]] * 2, "more than one"), ([{"topic": "a", "kafka": {"client": {}}}], "bootstrap")):
        with pytest.raises(ClickstreamError, match=words):
            ours.replace(bridges=wrong)
