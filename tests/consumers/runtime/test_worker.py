import json
import re
import signal
import time
import urllib.request
from random import Random

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from clickstream.admin.groups import set_paused
from clickstream.admin.topics.changes import apply_topics
from clickstream.analytics import stats
from clickstream.common import ClickstreamError
from clickstream.common.health import Health
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.kafka.properties import client_properties
from clickstream.common.web import serving
from clickstream.schemas import ClickEvent, encode
from support import COMMAND, oracle, wait_for
from support.pipeline import (
    cli,
    drain,
    events_counted,
    expire,
    read_topic,
    send,
    send_raw,
    stored_counters,
    stored_offsets,
)

NOON = 1_767_268_800_000


def click(number=0):
    return encode(ClickEvent(user_id="user-1", event_id=f"e{number}", timestamp=NOON))


def recreate_topic(settings):
    cluster = Cluster(settings)
    cluster.admin.delete_topics([settings.topic.name])[settings.topic.name].result()
    wait_for(lambda: settings.topic.name not in cluster.metadata().topics)
    apply_topics(settings)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_drain_counts_everything_once_and_mirrors_its_offsets(settings, protocol):
    settings = settings.model_copy(update={"kafka": settings.kafka.model_copy(update={"client": {}})})
    settings = settings.replace(kafka={"client": {"group.protocol": protocol}}, worker={"batch_size": 300})
    random = Random(1)
    log = [oracle.random_event(random, NOON + random.randrange(10**7), ids=300) for _ in range(2000)]
    send(settings, log[:1500])
    drain(settings)
    send(settings, log[1500:])
    drain(settings)
    assert stored_counters(settings) == oracle.count(log)
    onlooker = Consumer(client_properties(settings) | {"group.id": settings.group("metrics")})
    mirrored = onlooker.committed([TopicPartition(settings.topic.name, p) for p in range(4)], 10)
    assert sum(found.offset for found in mirrored) == 2000


def test_draining_an_empty_topic_ends(settings):
    drain(settings)
    assert stored_offsets(settings) == {0: 0, 1: 0, 2: 0, 3: 0}


def test_unreadable_records_are_dead_lettered_whole_and_harm_no_neighbour(settings):
    bad = {
        b"\x01garbage": "unknown_format",
        b"": "empty",
        None: "tombstone",
        click()[:-9]: "bad_avro",
        b"\xc3\x01" + bytes(8) + click()[10:]: "unknown_schema",
        b'{"page": ': "bad_json",
        b'{"page": "/", "timestamp": "soon"}': "invalid_event",
        b"x" * 900_000: "unknown_format",
    }
    values = [value for number, wrong in enumerate(bad) for value in (click(number), wrong)]
    send_raw(settings, values, headers=[("trace", b"abc")])
    drain(settings)
    assert events_counted(settings) == len(bad)
    letters = read_topic(settings, settings.dead_letter_topic)
    assert [(letter.key(), letter.value()) for letter in letters] == [(b"user-1", value) for value in bad]
    headers = [{name: value.decode() for name, value in letter.headers()} for letter in letters]
    assert [found["dlq-reason"] for found in headers] == list(bad.values())
    assert [int(found["dlq-offset"]) for found in headers] == list(range(1, 16, 2))
    assert {(found["trace"], found["dlq-version"], found["dlq-group"]) for found in headers} == {
        ("abc", "1", settings.group("metrics"))
    }
    assert sum(stored_offsets(settings).values()) == len(values)


def test_a_run_of_unreadable_records_stops_the_worker_unless_allowed(settings):
    send_raw(settings, [click(number) if number % 10 == 0 else b"garbage" for number in range(1000)])
    assert "--allow-dead-letters" in cli(settings, "work", "metrics", "--drain", status=1).stderr
    cli(settings, "work", "metrics", "--drain", "--allow-dead-letters")
    assert events_counted(settings) == 100


def test_plain_json_needs_only_a_key_a_page_and_a_time(settings, caplog):
    send_raw(settings, [json.dumps({"page": "/home", "timestamp": NOON}).encode()] * 2, key=b"user-123")
    drain(settings)
    assert stats(settings, by="page")["breakdown"] == [{"value": "/home", "events": 2, "page_views": 2, "revenue": 0}]
    assert "partitioner" not in caplog.text
    wrong = (read_topic(settings)[0].partition() + 1) % 4
    send_raw(settings, [json.dumps({"page": "/", "timestamp": NOON}).encode()], key=b"user-123", partition=wrong)
    drain(settings)
    assert "partitioner=murmur2_random" in caplog.text


def test_aborted_events_are_not_counted_and_markers_do_not_hold_up_a_drain(settings):
    producer = Producer(client_properties(settings) | {"transactional.id": settings.topic.name})
    producer.init_transactions(60)
    for number, end in enumerate([producer.commit_transaction, producer.abort_transaction]):
        producer.begin_transaction()
        producer.produce(settings.topic.name, click(number), partition=0)
        producer.flush()
        end(60)
    wait_for(lambda: Cluster(settings).end_offsets(settings.topic.name, [0]) == {0: 4})
    drain(settings)
    assert (events_counted(settings), stored_offsets(settings)[0]) == (1, 4)


def test_records_lost_to_retention_stop_the_worker_until_the_gap_is_accepted(settings):
    drain(settings)
    send_raw(settings, [click(1), click(2)])
    expire(settings)
    send_raw(settings, [click(3)])
    with pytest.raises(ClickstreamError, match=r"(?s)offsets 0 to 1 .*--skip-lost"):
        drain(settings)
    drain(settings, skip_lost=True)
    report = stats(settings)
    assert report["totals"]["events"] == 1
    assert "2 record(s) were skipped unread, and are in no number." in report["notes"]


def test_a_recreated_topic_stops_a_running_worker_until_the_epoch_is_raised(settings, spawn):
    send_raw(settings, [click(1)])
    worker = spawn(settings, "work", "metrics")
    wait_for(lambda: events_counted(settings) == 1)
    with pytest.raises(ClickstreamError, match=r"Set topic\.epoch back to 0"):
        drain(settings.replace(topic={"epoch": 1}))
    worker.send_signal(signal.SIGSTOP)
    recreate_topic(settings)
    send_raw(settings, [click(2), click(3), click(4)])
    worker.send_signal(signal.SIGCONT)
    assert worker.wait(60) == 1
    assert "clickstream recover" in worker.log()
    assert events_counted(settings) == 1
    drain(settings.replace(topic={"epoch": 1}))
    assert events_counted(settings) == 4
    send_raw(settings, [click(5)])
    drain(settings)
    assert events_counted(settings) == 5


def test_sigterm_commits_what_was_read(settings, spawn):
    worker = spawn(settings.replace(worker={"commit_every": "1h"}), "work", "metrics", program=COMMAND)
    wait_for(lambda: "Reading partitions" in worker.log())
    # The warning shows that the record has been read. Nothing but the signal can commit it.
    send_raw(settings, [json.dumps({"timestamp": NOON}).encode()], key=b"a", partition=1)
    wait_for(lambda: "partitioner" in worker.log())
    assert events_counted(settings) == 0
    worker.terminate()
    assert worker.wait(30) == 0
    assert events_counted(settings) == 1


def test_a_worker_serves_health_and_metrics(settings, spawn):
    send_raw(settings, [click()])
    worker = spawn(settings, "work", "metrics")
    address = wait_for(lambda: re.search(r"http://\S+", worker.log()))[0]
    counted = f'clickstream_events_total{{group="{settings.group("metrics")}"}} 1.0'
    wait_for(lambda: counted in urllib.request.urlopen(f"{address}/metrics").read().decode())
    assert [urllib.request.urlopen(f"{address}/health/{kind}").status for kind in ("live", "ready")] == [200, 200]


def test_several_processes_drain_together(settings):
    log = [oracle.random_event(Random(number), NOON + number) for number in range(500)]
    send(settings, log)
    cli(settings, "work", "metrics", "--drain", "--processes", 2)
    assert stored_counters(settings) == oracle.count(log)


def test_metrics_show_duplicates_dead_letters_and_the_lag_of_a_paused_group(settings, spawn):
    send_raw(settings, [click(), click(), b"garbage"])
    worker = spawn(settings.replace(log_format="json"), "work", "metrics")
    address = wait_for(lambda: re.search(r"http://[\d.:]+", worker.log()))[0]

    def metric(name):
        text = urllib.request.urlopen(f"{address}/metrics").read().decode()
        return sum(map(float, re.findall(rf"^clickstream_{name}\S* (\S+)$", text, re.MULTILINE)))

    wait_for(lambda: metric("dead_letters_total") == 1)
    names = ("events_total", "duplicates_total", "rebalances_total", "delay_seconds_count", "ready")
    assert list(map(metric, names)) == [2, 1, 1, 1, 1]
    set_paused(settings, "metrics", True)
    send_raw(settings, [click(1), click(2)], timestamp=int(time.time() - 7200) * 1000)
    wait_for(lambda: metric("lag_records") == 2 and metric("paused") == 1)
    worker.terminate()
    restarted = spawn(settings, "work", "metrics")
    address = wait_for(lambda: re.search(r"http://[\d.:]+", restarted.log()))[0]
    wait_for(lambda: metric("lag_seconds") >= 7200)
    assert events_counted(settings) == 1
    set_paused(settings, "metrics", False)
    wait_for(lambda: metric("lag_records") == metric("lag_seconds") == 0)
    assert events_counted(settings) == 3
    assert {json.loads(line)["level"] for line in worker.log().splitlines()} == {"info", "warning"}


def test_liveness_notices_a_stuck_loop():
    health = Health(stuck_after=0.2)
    with serving(health, "127.0.0.1", 0) as port:
        wait_for(health.stuck)
        with pytest.raises(urllib.error.HTTPError, match="503"):
            urllib.request.urlopen(f"http://127.0.0.1:{port}/health/live")


def test_dead_letters_follow_the_compression_unless_only_zstd_makes_them_fit(kafka, settings):
    settings = settings.replace(kafka={"compression": "none"})
    (segment,) = (kafka.brokers[0].folder / "data" / f"{settings.dead_letter_topic}-0").glob("*.log")
    send_raw(settings, [plain := b"not an event " * 1000])
    drain(settings)
    assert plain in segment.read_bytes()

    producer = Producer(client_properties(settings) | {"compression.type": "zstd", "message.max.bytes": 10**8})
    producer.produce(settings.topic.name, huge := bytes(20 << 20))
    producer.flush()
    drain(settings)
    assert [record.value() for record in read_topic(settings, settings.dead_letter_topic)] == [plain, huge]
