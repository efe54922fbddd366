import socket
import struct
from random import Random

import pytest
from confluent_kafka import murmur2

from clickstream.admin.topics.changes import apply_topics
from clickstream.common.kafka.properties import bootstrap_servers
from clickstream.common.times import now_ms, to_ms
from clickstream.producers import ClickProducer
from clickstream.schemas import ClickEvent
from clickstream.schemas.wire.batch import decode_batch
from clickstream.schemas.wire.records import FIRST_POSITION, FIRST_TIMESTAMP, decode_message, headers_of
from support.pipeline import read_topic, send_raw


@pytest.mark.parametrize("partitions", [7, 12])
def test_murmur2_names_the_partition_that_the_broker_holds_a_key_in(settings, partitions):
    settings = settings.replace(topic={"name": f"{settings.topic.name}.wide", "partitions": partitions})
    apply_topics(settings)
    random = Random(partitions)
    users = {"".join(random.choices("abc019-é€😀", k=1 + n % 23)) for n in range(500)}
    with ClickProducer(settings) as producer:
        for user in users:
            producer.send(ClickEvent(user_id=user))
    found = {message.key().decode(): message.partition() for message in read_topic(settings)}
    assert found == {user: murmur2(user.encode(), partitions) for user in users}
    assert set(found.values()) == set(range(partitions))


def test_a_redriven_record_takes_its_id_and_time_from_well_formed_headers(settings):
    bare, full = b'{"timestamp": 1767225600}', b'{"timestamp": 1767225600, "eventId": "e", "receivedAt": 1767225601}'
    send_raw(settings, [bare, full], headers={FIRST_POSITION: "2-7-41", FIRST_TIMESTAMP: "1767225609000"})
    malformed = [("2-7", "soon"), (b"\xff", b"9" * 5000), (None, None)]
    for position, timestamp in malformed:
        send_raw(settings, [bare], headers={FIRST_POSITION: position, FIRST_TIMESTAMP: timestamp})
    messages = read_topic(settings)
    events = [decode_message(message, 3) for message in messages]
    assert [(event.event_id, to_ms(event.received_at)) for event in events] == [
        ("2-7-41", 1767225609000),
        ("e", 1767225601000),
        *((f"3-{messages[n].partition()}-{n}", messages[n].timestamp()[1]) for n in (2, 3, 4)),
    ]


def send_with_header(settings, value, name):
    """In Kafka's protocol, as the client sends only names that are text. One record, to partition 0."""

    def sized(data):
        return bytes([len(data) * 2]) + data

    record = sized(bytes(3) + sized(b"key") + sized(value) + b"\x02" + sized(name) + sized(b"x"))
    body, crc = struct.pack(">hiqqqhii", 0, 0, now_ms(), now_ms(), -1, -1, -1, 1) + record, 0xFFFFFFFF
    for byte in body:  # CRC-32C
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    batch = struct.pack(">qiibI", 0, len(body) + 9, -1, 2, crc ^ 0xFFFFFFFF) + body
    topic = settings.topic.name.encode()
    request = struct.pack(">hhihhhiih", 0, 3, 1, -1, -1, -1, 30_000, 1, len(topic)) + topic
    request += struct.pack(">iii", 1, 0, len(batch)) + batch
    host, port = bootstrap_servers(settings).split(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        connection.recv(1)


def test_a_header_whose_name_is_not_utf_8_costs_no_event(settings):
    send_raw(settings, [b'{"timestamp": 1767225600}'], partition=0, headers={FIRST_POSITION: "2-7-41"})
    for value in (b'{"timestamp": 1767225600}', b'{"timestamp": "never"}'):
        send_with_header(settings, value, b"\xff\xfe")
    messages = read_topic(settings)
    for _ in range(50):  # Python calls in another way once a function is warm.
        headers_of(messages[0])
    decoded = decode_batch(messages)
    assert decoded.events["event_id"].to_list() == ["2-7-41", "0-0-1"]
    assert (list(decoded.unreadable), headers_of(messages[2])) == ([2], [])
