import asyncio
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from random import Random

import pytest
from confluent_kafka import IsolationLevel, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    OffsetSpec,
    ResourcePatternType,
    ResourceType,
)

from clickstream.admin.local import LocalKafka
from clickstream.admin.topics.changes import apply_topics
from clickstream.common.kafka.cluster import Cluster
from clickstream.producers import ClickProducer, DeliveryError, DeliveryTimeout
from clickstream.producers.client import sender
from clickstream.schemas import ClickEvent, decode
from support import wait_for
from support.pipeline import drain, events_counted, read_topic

pytestmark = pytest.mark.timeout(120)

CRASH = """
import os, signal
from confluent_kafka import KafkaError, KafkaException, Producer
from clickstream.producers import ClickProducer
from clickstream.producers.client import sender
from clickstream.schemas import ClickEvent

class Dying(Producer):
    def commit_transaction(self, timeout):
        os.kill(os.getpid(), signal.SIGKILL)

sender.Producer = Dying
producer = ClickProducer(client={"transaction.timeout.ms": 2000})
with producer.transaction():
    for user in range(20):
        producer.send(ClickEvent(user_id=user))
"""


def click(name, user="u", **fields):
    return ClickEvent(event_id=name, user_id=user, **fields)


def stored(settings):
    return [decode(message.value()).event_id for message in read_topic(settings)]


def offsets_used(settings):
    """By records of any kind, committed or not."""
    cluster = Cluster(settings)
    ends = {TopicPartition(settings.topic.name, p): OffsetSpec.latest() for p in range(settings.topic.partitions)}
    futures = cluster.admin.list_offsets(ends, isolation_level=IsolationLevel.READ_UNCOMMITTED)
    return sum(future.result(30).offset for future in futures.values())


def commit(producer, *events, timeout=None):
    with producer.transaction(timeout):
        return [producer.send(event) for event in events]


def test_the_events_are_stored_when_the_block_ends_where_their_receipts_say(settings):
    with ClickProducer(settings) as producer:
        with producer.transaction():
            receipts = [producer.send(click(str(user), user)) for user in range(20)]
            with pytest.raises(DeliveryError, match="Wait after the block"):
                receipts[0].result()
            producer.flush()
            assert stored(settings) == []
        found = {decode(m.value()).event_id: (m.topic(), m.partition(), m.offset()) for m in read_topic(settings)}
        assert found == {receipt.event_id: receipt.result(0) for receipt in receipts}


def test_an_exception_discards_its_own_block_and_no_more(settings):
    with ClickProducer(settings) as producer:
        with pytest.raises(KeyError), producer.transaction():
            [lost] = commit(producer, click("inside a failed block"))
            raise KeyError
        with producer.transaction():
            commit(producer, click("a"))
            with suppress(KeyError), producer.transaction():
                producer.send(click("failed inside a block"))
                raise KeyError
            producer.send(click("b"))
    with pytest.raises(DeliveryError, match="ended with KeyError"):
        lost.result(0)
    assert stored(settings) == ["a", "b"]


def test_each_users_order_holds_across_plain_sends_and_transactions_in_many_threads(settings):
    def work(user):
        for number in range(0, 20, 4):
            producer.send(click(f"{user} {number}", user))
            commit(producer, *(click(f"{user} {number + step}", user) for step in (1, 2)))
            producer.send(click(f"{user} {number + 3}", user))

    # Plain sends linger, so that a transaction could overtake them.
    with ClickProducer(settings, client={"linger.ms": 100}) as producer, ThreadPoolExecutor() as pool:
        list(pool.map(work, "abcd"))
    names = stored(settings)
    for user in "abcd":
        assert [name for name in names if name[0] == user] == [f"{user} {number}" for number in range(20)]


def test_other_threads_tasks_and_producers_stay_outside(settings):
    async def send(name, after):
        await after.wait()
        producer.send(click(name))

    async def main():
        opened = asyncio.Event()
        neighbour = asyncio.create_task(send("neighbour", opened))
        with suppress(KeyError):
            async with producer.transaction():
                opened.set()
                await asyncio.gather(neighbour, send("child", opened))
                await asyncio.to_thread(producer.send, click("thread"))
                other.send(click("other producer"))
                straggler = asyncio.create_task(send("straggler", opened))
                raise KeyError
        await straggler
        async with producer.transaction():
            receipt = producer.send(click("committed"))
        await receipt

    with ClickProducer(settings) as producer, ClickProducer(settings) as other:
        asyncio.run(main())
    assert sorted(stored(settings)) == ["committed", "neighbour", "other producer", "straggler", "thread"]


def test_a_worker_counts_nothing_of_a_transaction_that_was_refused_or_crashed(settings, spawn):
    settings = settings.replace(topic={"config": {"max.message.bytes": 5000}})
    apply_topics(settings, lambda _: True)
    large = click("large", title=Random(1).randbytes(10_000).hex())
    with ClickProducer(settings) as producer:
        with pytest.raises(DeliveryError, match=r"No event of the transaction was stored.*too large"):
            commit(producer, *(click("refused", user) for user in range(20)), large)
        commit(producer, click("a"), click("b"))
        before = offsets_used(settings)
        assert spawn(settings, "-c", CRASH, program=[sys.executable]).wait(60) == -signal.SIGKILL
        assert offsets_used(settings) >= before + 20
        producer.send(click("c"))
    wait_for(lambda: stored(settings) == list("abc"))
    drain(settings)
    assert events_counted(settings) == 3


def test_after_a_commit_times_out_the_next_transaction_does_not_commit_its_events(settings, monkeypatch):
    clients, is_late = [], threading.Event()

    class Late(Producer):
        def __init__(self, properties):
            super().__init__(properties)
            clients.append(self)

        def commit_transaction(self, timeout):
            if is_late.is_set():
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            super().commit_transaction(timeout)

        def abort_transaction(self, timeout):
            pass

    monkeypatch.setattr(sender, "Producer", Late)
    with ClickProducer(settings) as producer:
        is_late.set()
        with pytest.raises(DeliveryTimeout, match="may still be stored, as a whole"):
            commit(producer, click("late"))
        is_late.clear()
        commit(producer, click("next"))
        with pytest.raises(KafkaException, match=r"(?i)fenced"):
            clients[1].commit_transaction(30)
    clients.clear()
    assert stored(settings) == ["next"]


def test_with_kafka_down_a_transaction_fails_at_its_deadline(offline):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        producer = ClickProducer(offline, bootstrap_servers=f"127.0.0.1:{held.getsockname()[1]}")
        with pytest.raises(DeliveryTimeout, match=r"No event .* did not answer in time"), producer.transaction(0.2):
            receipt = producer.send(click("a"))
        with pytest.raises(DeliveryTimeout, match="No event"):
            receipt.result(0)
        producer.send(click("plain"))
        with pytest.raises(DeliveryTimeout, match=r"No event .* 1 event\(s\) sent before it"):
            commit(producer, click("b"), timeout=0.2)
        with pytest.raises(DeliveryTimeout, match="1 event"):
            producer.close(0)
        with pytest.raises(DeliveryError, match="closed"):
            commit(producer, click("c"))


def test_a_missing_topic_is_named(settings):
    producer = ClickProducer(settings, topic="nowhere", client={"topic.metadata.propagation.max.ms": 100})
    with producer, pytest.raises(DeliveryError, match=r"No event .* no topic 'nowhere'"):
        commit(producer, click("a"))


@pytest.mark.slow
def test_the_acl_on_transactional_ids_is_needed_and_named(offline):
    authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
    properties = {"authorizer.class.name": authorizer, "allow.everyone.if.no.acl.found": "true"}
    kafka = LocalKafka(offline.data_dir, throwaway=True, properties=properties)
    ids = partial(AclBinding, ResourceType.TRANSACTIONAL_ID, "website-clicks.producer-", ResourcePatternType.PREFIXED)

    def allow(user):
        acl, cluster = ids(f"User:{user}", "*", AclOperation.WRITE, AclPermissionType.ALLOW), Cluster(offline)
        cluster.admin.create_acls([acl])[acl].result(30)

    def failure():
        try:
            with ClickProducer(offline) as producer:
                commit(producer, click("a"))
        except DeliveryError as error:
            return str(error)

    try:
        kafka.start()
        apply_topics(offline)
        allow("somebody-else")
        assert "needs Write on transactional ids that begin with 'website-clicks.producer-'" in wait_for(failure)
        allow("ANONYMOUS")
        wait_for(lambda: not failure())
    finally:
        kafka.stop()
