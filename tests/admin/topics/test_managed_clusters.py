"""A proxy makes the broker a managed one: a word that it spoils is refused in a request, and hidden in a reply."""

import uuid

import pytest

from clickstream.admin.topics.changes import apply_topics
from clickstream.admin.topics.plan import plan_topics
from clickstream.common import ClickstreamError
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.kafka.topics import create_topic, topic_config
from clickstream.common.settings import DeclaredTopic
from support.pipeline import cli, cli_json
from support.proxy import Proxy

MIB = 1 << 20


def spoilt(*words):
    return {str(word).encode(): b"x" * len(str(word)) for word in words}


@pytest.fixture
def proxy(kafka):
    port = kafka.brokers[0].port
    proxy = Proxy(port)
    proxy.in_replies[b"127.0.0.1" + port.to_bytes(4)] = b"127.0.0.1" + proxy.port.to_bytes(4)
    yield proxy
    proxy.close()


@pytest.fixture
def managed(proxy, offline):
    return offline.replace(
        kafka={"bootstrap_servers": f"127.0.0.1:{proxy.port}"}, topic={"name": f"t{uuid.uuid4().hex}"}
    )


def test_apply_works_twice_where_the_size_is_capped_and_a_property_is_refused(proxy, managed):
    proxy.in_requests |= spoilt(16 * MIB, "min.insync.replicas")
    first = cli(managed, "topics", "apply").stderr
    assert f"refuses max.message.bytes=16777216, so {managed.dead_letter_topic} has 8388608" in first
    assert "refuses min.insync.replicas=1" in first
    assert cli_json(managed, "topics", "apply") == {"created": [], "changes": []}
    assert topic_config(Cluster(managed), managed.dead_letter_topic)["max.message.bytes"] == str(8 * MIB)
    assert topic_config(Cluster(managed), managed.dead_letter_topic)["retention.ms"] == str(30 * 86_400_000)

    proxy.in_requests.clear()
    assert [(change.setting, change.wanted) for change in apply_topics(managed)] == [
        ("max.message.bytes", str(16 * MIB))
    ]


@pytest.mark.parametrize("hidden", ["min.insync.replicas", "max.message.bytes", "retention.ms"])
def test_every_command_works_where_a_property_is_hidden(proxy, managed, hidden):
    proxy.in_replies |= spoilt(hidden)
    assert len(apply_topics(managed)) == 2
    assert f"does not show {hidden}" in cli(managed, "topics", "apply").stderr
    assert plan_topics(managed) == []
    cli(managed, "work", "metrics", "--drain")
    assert managed.topic.name in cli(managed, "topics", "describe").stdout
    cli(managed, "doctor")


def test_a_size_that_is_refused_later_is_raised_as_far_as_it_can_be(proxy, managed):
    proxy.in_requests |= spoilt("max.message.bytes")
    apply_topics(managed)
    assert apply_topics(managed) == []
    proxy.in_requests.clear()
    proxy.in_requests |= spoilt(16 * MIB, 8 * MIB)
    assert [change.wanted for change in apply_topics(managed)] == [str(4 * MIB)]
    assert apply_topics(managed) == []


@pytest.mark.parametrize("topic", [{"retention": "30d"}, {"config": {"max.message.bytes": 2592000000 // 2}}])
def test_what_the_settings_ask_for_is_not_given_up(proxy, managed, topic):
    proxy.in_requests |= spoilt(2592000000, 2592000000 // 2)
    with pytest.raises(ClickstreamError, match=r"Kafka refused.*(retention.ms|max.message.bytes)"):
        apply_topics(managed.replace(topic=topic))
    assert managed.dead_letter_topic not in Cluster(managed).metadata().topics


def test_a_worker_makes_its_own_topic_likewise(proxy, managed):
    proxy.in_requests |= spoilt("min.insync.replicas")
    for _ in range(2):
        create_topic(Cluster(managed), DeclaredTopic(name=managed.topic.name, partitions=3))
    assert Cluster(managed).end_offsets(managed.topic.name, range(3)) == {0: 0, 1: 0, 2: 0}
