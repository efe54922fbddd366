import threading
import time
from collections import defaultdict

import pytest
from confluent_kafka.admin import ConfigResource

from clickstream.admin.local import LocalKafka
from clickstream.admin.local.broker import is_free
from clickstream.admin.topics.changes import apply_topics
from clickstream.common import Settings
from clickstream.common.kafka.cluster import Cluster
from clickstream.producers import ClickProducer, DeliveryTimeout
from clickstream.schemas import ClickEvent, decode
from support import wait_for
from support.pipeline import cli_json, read_topic

pytestmark = pytest.mark.slow

TOPIC = "website-clicks"
USERS = 200


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    kafka = LocalKafka(folder, throwaway=True)
    try:
        kafka.start(3)
        apply_topics(Settings(data_dir=folder))
        yield folder
    finally:
        kafka.stop()


@pytest.fixture
def settings(data_dir):
    """The defaults, on a cluster whose replicas are all in sync."""
    settings = Settings(data_dir=data_dir)
    LocalKafka(data_dir, throwaway=True).start()
    wait_for(lambda: all(len(partition.isrs) == 3 for partition in partitions(settings)))
    return settings


def partitions(settings):
    return list(Cluster(settings, timeout=30).metadata().topics[TOPIC].partitions.values())


def kill(settings, *ids):
    for broker in LocalKafka(settings.data_dir).brokers:
        if broker.id in ids:
            broker.process().kill()
            wait_for(lambda broker=broker: is_free(broker.port) and is_free(broker.controller_port))


def click(run, number):
    return ClickEvent(user_id=f"{run}-{number % USERS}", event_id=str(number))


def assert_stored_once_and_in_order(settings, run, receipts):
    """The log has each event where its receipt says, and each user's events in the order of sending."""
    records = [record for record in read_topic(settings) if record.key().startswith(f"{run}-".encode())]
    places, by_user = {}, defaultdict(list)
    for record in records:
        number = int(decode(record.value()).event_id)
        places[number] = (TOPIC, record.partition(), record.offset())
        by_user[record.key().decode()].append(number)
    assert by_user == {f"{run}-{user}": list(range(user, len(receipts), USERS)) for user in range(USERS)}
    assert places == {number: receipt.result(0) for number, receipt in enumerate(receipts)}


def test_the_topic_has_twelve_partitions_of_three_replicas_and_needs_two_in_sync(settings):
    assert [sorted(partition.replicas) for partition in partitions(settings)] == [[1, 2, 3]] * 12
    cluster = Cluster(settings)
    (config,) = cluster.admin.describe_configs([ConfigResource("topic", TOPIC)], request_timeout=30).values()
    assert config.result()["min.insync.replicas"].value == "2"


def test_a_leader_killed_under_load_loses_doubles_and_reorders_nothing(settings):
    receipts, enough = [], threading.Event()

    def load():
        for number in range(100_000):
            receipts.append(producer.send(click("load", number), block=True, timeout=90))
            if number % 10 == 0 and enough.wait(0.01):
                return

    def all_partitions_acknowledge():
        start = len(receipts)
        wait_for(lambda: len(receipts) >= start + 1000)
        assert {receipt.result(90).partition for receipt in receipts[start : start + 1000]} == set(range(12))

    with ClickProducer(settings, shutdown_timeout=90) as producer:
        sender = threading.Thread(target=load)
        sender.start()
        try:
            all_partitions_acknowledge()
            leaders = [partition.leader for partition in partitions(settings)]
            victim = max(leaders, key=leaders.count)
            before, killed = len(receipts), time.monotonic()
            kill(settings, victim)
            all_partitions_acknowledge()
            stall = time.monotonic() - killed
        finally:
            enough.set()
            sender.join()
    assert victim not in {partition.leader for partition in partitions(settings)}
    assert_stored_once_and_in_order(settings, "load", receipts)
    print(
        f"{len(receipts):,} events, {before:,} of them before the leader of {leaders.count(victim)} partitions "
        f"was killed. All partitions acknowledged again within {stall:.1f} s."
    )


def test_with_two_brokers_down_nothing_is_reported_as_stored_until_kafka_start_brings_them_back(settings):
    failed = []
    with ClickProducer(settings, shutdown_timeout=90) as patient:
        hasty = ClickProducer(settings, shutdown_timeout=3, on_error=lambda event, _: failed.append(event.event_id))
        receipts = [patient.send(click("patient", number)) for number in range(USERS)]
        patient.flush()
        hasty.send(click("hasty", 0)).result(60)
        # The survivor is a leader, so it takes writes that it cannot replicate.
        survivor = partitions(settings)[0].leader
        kill(settings, *{1, 2, 3} - {survivor})

        receipts += [patient.send(click("patient", number)) for number in range(USERS, 2 * USERS)]
        given_up = [hasty.send(click("hasty", number)) for number in range(USERS)]
        with pytest.raises(DeliveryTimeout, match="within 5 s"):
            given_up[0].result(5)
        closing = time.monotonic()
        with pytest.raises(DeliveryTimeout, match=f"{USERS} event"):
            hasty.close()
        print(f"With a deadline of 3 s, close() raised after {time.monotonic() - closing:.1f} s.")
        assert sorted(map(int, failed)) == list(range(USERS))
        for receipt in given_up:
            with pytest.raises(DeliveryTimeout, match="closed before Kafka answered"):
                receipt.result(0)
        assert not any(receipt.done() for receipt in receipts[USERS:])

        before = cli_json(settings, "kafka", "status", status=1)["brokers"]
        assert [broker["id"] for broker in before if broker["up"]] == [survivor]
        after = cli_json(settings, "kafka", "start")["brokers"]
        assert [broker["up"] for broker in after] == [True] * 3
        assert after[survivor - 1] == before[survivor - 1]
    wait_for(lambda: all(len(partition.isrs) == 3 for partition in partitions(settings)))
    assert_stored_once_and_in_order(settings, "patient", receipts)
