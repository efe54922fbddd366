import time
from random import Random

import pytest

from clickstream.admin.topics.changes import apply_topics, create_topics, delete_topic
from clickstream.admin.topics.plan import plan_topics
from clickstream.common import ClickstreamError
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.kafka.topics import topic_config
from support import oracle, wait_for
from support.pipeline import cli, cli_json, committed, drain, send, send_raw


def config(settings):
    return topic_config(Cluster(settings), settings.topic.name)


def test_plan_shows_the_differences_and_apply_removes_them_and_nothing_else(settings):
    apply_topics(settings.replace(topic={"config": {"segment.bytes": 2_000_000}}))
    settings = settings.replace(topic={"config": {"min.cleanable.dirty.ratio": "0.50"}})
    other = f"{settings.topic.name}-orders"
    changed = settings.replace(topic={"retention": "14d"}, topics=[{"name": other, "partitions": 2}])
    changes = cli_json(changed, "topics", "plan", status=1)["changes"]
    assert [(change["action"], change["setting"]) for change in changes] == [("change", "retention.ms"), ("create", "")]
    assert cli_json(changed, "topics", "apply")["created"] == [other]
    assert cli_json(changed, "topics", "plan") == {"changes": []}
    assert apply_topics(changed) == []
    assert (config(settings)["retention.ms"], config(settings)["segment.bytes"]) == ("1209600000", "2000000")


def test_shorter_retention_says_what_it_would_delete_and_needs_confirming(settings):
    send_raw(settings, [b"old"] * 3, timestamp=int(time.time() - 3 * 86400) * 1000)
    send_raw(settings, [b"new"])
    shorter = settings.replace(topic={"retention": "1d"})
    refusal = cli(shorter, "topics", "apply", status=1, input="").stderr
    assert "3 record(s) are older than 1d" in refusal
    assert "--yes" in refusal
    create_topics(shorter)
    assert config(settings)["retention.ms"] == "604800000"
    cli(shorter, "topics", "apply", "--yes")
    assert config(settings)["retention.ms"] == "86400000"


def test_added_partitions_need_confirming_and_a_running_worker_takes_them_up(settings, spawn):
    worker = spawn(settings, "work", "metrics")
    wait_for(lambda: "Reading partitions" in worker.log())
    wider = settings.replace(topic={"partitions": 6})
    assert "keys move" in cli(wider, "topics", "apply", status=1, input="").stderr
    apply_topics(wider, lambda changes: True)
    send(settings, [oracle.random_event(Random(number), 10**12) for number in range(200)])
    wait_for(lambda: committed(settings) == 200)
    assert "0, 1, 2, 3, 4, 5" in worker.log()


@pytest.mark.parametrize(
    ("topic", "cause"),
    [
        ({"partitions": 2}, "cannot remove partitions"),
        ({"config": {"segment.byte": 1}}, "Did you mean 'segment.bytes'"),
        ({"config": {"compression.type": "many"}}, "compression.type"),
        ({"config": {"max.message.bytes": "2MB"}}, "whole number"),
        ({"manage": False}, "topic.manage is false"),
    ],
)
def test_one_impossible_change_stops_all(settings, topic, cause):
    with pytest.raises(ClickstreamError, match=cause):
        apply_topics(settings.replace(topic={"retention": "14d", **topic}), lambda changes: True)
    assert plan_topics(settings) == []


def test_describe_and_list_give_records_and_skew(settings):
    send_raw(settings, [b"x"] * 6, partition=0)
    send_raw(settings, [b"x"] * 2, partition=3)
    topic = cli_json(settings, "topics", "describe")
    assert (topic["records"], topic["skew"], topic["retention"], topic["under_replicated"]) == (8, 3, "7d", 0)
    first = {"partition": 0, "leader": 1, "replicas": [1], "in_sync": [1], "first_offset": 0, "end_offset": 6}
    assert topic["partitions"][0] == first | {"records": 6}
    assert settings.dead_letter_topic in cli(settings, "topics", "list").stdout


def test_delete_says_what_is_lost_and_needs_confirming(settings):
    name = settings.topic.name
    send_raw(settings, [b"x"] * 2)
    drain(settings)
    refusal = cli(settings, "topics", "delete", name, status=1, input="y\n").stderr
    assert all(part in refusal for part in ("2 record(s) are lost", f"{name}.metrics", "clickstream recover"))
    with pytest.raises(ClickstreamError, match=f"Did you mean '{name}'"):
        delete_topic(settings, f"{name}x", lambda changes: True)
    cli(settings, "topics", "delete", name, "--yes")
    assert name not in Cluster(settings).metadata().topics
