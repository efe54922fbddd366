import subprocess
import threading
import time
from contextlib import closing
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from random import Random

import pytest
from confluent_kafka import Consumer, TopicPartition

from clickstream.admin.local import toolchain
from clickstream.admin.offsets import Target, execute_reset, plan_reset
from clickstream.admin.offsets.plan_file import read_plan
from clickstream.analytics import stats
from clickstream.common import ClickstreamError
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.kafka.groups import set_offsets
from clickstream.common.kafka.properties import client_properties
from support import oracle, wait_for
from support.oracle import HOUR
from support.pipeline import cli, cli_json, committed, drain, expire, send, send_dated, send_raw, stored_counters

NOW = int(time.time()) * 1000
START = {0: 6, 1: 3, 2: 1, 3: 0}


def iso(instant):
    return datetime.fromtimestamp(instant // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")


def put(settings, group, offsets):
    with closing(Consumer(client_properties(settings) | {"group.id": group})) as consumer:
        places = [TopicPartition(settings.topic.name, *place) for place in offsets.items()]
        consumer.commit(offsets=places, asynchronous=False)


def offsets_of(settings, group):
    with closing(Consumer(client_properties(settings) | {"group.id": group})) as consumer:
        found = consumer.committed([TopicPartition(settings.topic.name, p) for p in range(4)], 30)
    return {place.partition: place.offset for place in found}


@pytest.fixture
def theirs(settings):
    """Someone else's group, on partitions that hold 2 to 10, 0 to 5, 0 to 2 and nothing. One record an hour."""
    for partition, count in enumerate((10, 5, 2)):
        for offset in range(count):
            send_raw(settings, [b"x"], partition=partition, timestamp=NOW - (10 - offset) * HOUR)
    expire(settings, {0: 2})
    group = f"{settings.topic.name}-theirs"
    put(settings, group, START)
    return group


def test_each_mode_gives_the_offsets_that_kafkas_own_tool_does(settings, theirs):
    topic, model = settings.topic.name, f"{theirs}-model"
    artifacts = [f"org.apache.kafka:kafka-tools:{toolchain.KAFKA_VERSION}"]
    jars = toolchain.jars(f"kafka-tools-{toolchain.KAFKA_VERSION}", artifacts)

    def kafkas_tool(*arguments, group=theirs):
        main = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
        java = [toolchain.java(), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{jars}/*", main]
        common = ["--bootstrap-server", settings.kafka.bootstrap_servers, "--group", group, "--reset-offsets"]
        return subprocess.run([*java, *common, *arguments], check=True, capture_output=True, text=True).stdout

    put(settings, model, {0: 1, 1: 4, 2: 2, 3: 0})
    Path("model.csv").write_text(kafkas_tool("--topic", topic, "--to-current", "--export", "--dry-run", group=model))
    cli(settings, "offsets", "reset", theirs, "--to-offset", 4, "--partitions", "0,2", "--export", "ours.csv")

    @cache
    def result_of_kafkas_tool(arguments):
        put(settings, theirs, START)
        kafkas_tool(*arguments.split(), "--execute")
        return offsets_of(settings, theirs)

    same = ["--to-earliest", "--to-latest", "--to-offset 4", "--shift-by -5", "--shift-by 2", "--by-duration PT7H30M"]
    same += [f"--to-datetime {iso(NOW - 7 * HOUR)}"]
    cases = [(mode, f"--topic {topic} {mode}") for mode in same]
    cases += [("--from-file ours.csv",) * 2, ("--from-file model.csv",) * 2]
    cases += [(f"--to-group {model}", "--from-file model.csv")]
    cases += [("--to-latest --partitions 1-2", f"--topic {topic}:1,2 --to-latest")]
    for our_arguments, their_arguments in cases:
        expected = result_of_kafkas_tool(their_arguments)
        put(settings, theirs, START)
        cli(settings, "offsets", "reset", theirs, *our_arguments.split(), "--execute")
        assert offsets_of(settings, theirs) == expected != START, our_arguments


def test_without_execute_it_only_plans_and_warns_of_clamping(settings, theirs):
    done = cli(settings, "offsets", "reset", theirs, "--to-offset", 4)
    assert "2 record(s) are read again, and 2 skipped" in done.stdout
    assert "2 (4 to 2), 3 (4 to 0)" in done.stderr
    assert offsets_of(settings, theirs) == START


def test_someone_elses_group_must_be_stopped_first(settings, theirs):
    with closing(Consumer(client_properties(settings) | {"group.id": theirs, "enable.auto.commit": False})) as running:
        running.subscribe([settings.topic.name])
        wait_for(lambda: running.poll(0.1) or running.assignment())
        assert "Stop them" in cli(settings, "offsets", "reset", theirs, "--to-latest", "--execute", status=1).stderr
        with pytest.raises(ClickstreamError, match="Kafka did not move"):  # As when one joins at the last moment.
            set_offsets(Cluster(settings), theirs, {(settings.topic.name, 0): 9})
    assert offsets_of(settings, theirs) == START


def test_wrong_input_changes_nothing_and_is_named(settings, theirs):
    topic = settings.topic.name
    Path("plan.csv").write_text(f"{topic},0,3\n{topic}x,1,3\n")
    Path("short.csv").write_text(f"{topic},0,3\n\n{topic},1\n")
    for arguments, status, cause in [
        (f"{theirs}x --to-latest", 1, f"Did you mean '{theirs}'"),
        (f"{theirs} --to-latest --topic {topic}x", 1, f"Did you mean '{topic}'"),
        (f"{theirs} --to-latest --partitions 3,4", 1, "no partition 4. Its partitions are 0 to 3"),
        (f"{theirs} --from-file plan.csv", 1, "plan.csv, line 2"),
        (f"{theirs} --from-file short.csv", 1, "short.csv, line 3"),
        (f"{theirs} --to-datetime tomorrow", 2, "is not a time"),
        (f"{theirs} --to-latest --to-offset 0", 2, "exactly one"),
    ]:
        assert cause in cli(settings, "offsets", "reset", *arguments.split(), "--execute", status=status).stderr
    assert offsets_of(settings, theirs) == START


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plan_as_a_spreadsheet_saves_it(encoding):
    Path("plan.csv").write_bytes('Topic;Partition;Offset\r\n"clicks"; 0;12\r\n;;\r\nclicks;1;0;\r\n'.encode(encoding))
    assert read_plan(Path("plan.csv"), lambda *place: None) == {("clicks", 0): 12, ("clicks", 1): 0}


def test_a_plan_in_an_unknown_encoding_is_refused_with_a_way_out():
    Path("plan.csv").write_bytes(bytes(range(128, 256)))
    with pytest.raises(ClickstreamError, match=r"plan\.csv is not text in a known encoding\. Save it as UTF-8"):
        read_plan(Path("plan.csv"), lambda *place: None)


def three_days(count=300):
    random = Random(5)
    return [oracle.random_event(random, NOW - 72 * HOUR + step * 72 * HOUR // count) for step in range(count)]


def test_our_group_skips_ahead_under_a_running_worker_and_rewinds_without_counting_twice(settings, spawn):
    log = three_days()
    send(settings, log[:100])
    spawn(settings, "work", "metrics")
    wait_for(lambda: committed(settings) == 100)
    cli(settings, "groups", "pause", "metrics")
    send(settings, log[100:200])
    assert cli_json(settings, "offsets", "reset", "metrics", "--to-latest", "--execute")["skipped"] == 100
    cli(settings, "groups", "resume", "metrics")
    send(settings, log[200:])
    wait_for(lambda: committed(settings) == 300)
    assert stored_counters(settings) == oracle.count(log[:100] + log[200:])
    assert "100 record(s) were skipped unread, and are in no number." in stats(settings)["notes"]

    report = cli_json(settings, "offsets", "reset", "metrics", "--to-earliest", "--execute")
    assert (report["reread"], report["replay"], report["replay_from"]) == (300, True, None)
    assert stored_counters(settings) == oracle.count(log)
    assert not any("skipped" in note for note in stats(settings)["notes"])


@pytest.mark.parametrize("sender", [send, send_dated])
def test_a_partial_rewind_is_a_replay_from_the_day_of_those_offsets(settings, sender):
    log = three_days()
    sender(settings, log[:250])
    drain(settings)
    before = offsets_of(settings, settings.group("metrics"))
    sender(settings, log[250:])
    drain(settings)
    Path("plan.csv").write_text("".join(f"{settings.topic.name},{p},{offset}\n" for p, offset in before.items()))
    plan = plan_reset(settings, "metrics", Target(from_file=Path("plan.csv")))
    assert plan.replay_from.timestamp() * 1000 == oracle.bucket(log[250]["timestamp"], "day", UTC)
    execute_reset(settings, plan, threading.Event())
    assert stored_counters(settings) == oracle.count(log)


def test_our_group_is_not_moved_through_another_store(settings, new_store):
    drain(settings)
    with pytest.raises(ClickstreamError, match="another store"):
        plan_reset(settings.replace(store={"url": new_store()}), "metrics", Target(to_latest=True))
