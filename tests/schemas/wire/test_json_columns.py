"""JSON that is read as columns gives what `decode_message` gives."""

from random import Random

import pytest
from confluent_kafka import Message

from clickstream.schemas import ClickEvent, UnreadableRecord, encode
from clickstream.schemas.wire import batch
from clickstream.schemas.wire.avro import WIRE_NAMES
from clickstream.schemas.wire.codec import to_record
from clickstream.schemas.wire.records import FIRST_POSITION, FIRST_TIMESTAMP, decode_message

# Pieces of JSON text, so that notations which no one encoder writes are among them.
pieces = str.split
NUMBERS = pieces("0 -0 7 -5 0.0 -0.0 10.50 19.99 1e3 1E-7 1e16 0.00005 0.00015 1e400 0e500 1e9999999999999999999")
NUMBERS += ["9007199254740993.0", "0.1234567890123456789", "1000000000.00001", str(2**64), str(-(2**63) - 1), "9" * 500]
TEXTS = pieces(r"""
    "" "null" "undefined" "é😀" "\u00e9\ud83d\ude00" "\ud83d" "a\u0000" "\\u0000" "\u0026\/\"\\"
    "\b\f\n\r\t\u001f\u007f"
    "\u2028" "192.0.2.1" "192.0.2.1:80" "[2001:db8::1]:80" "::1" "fe80::1%eth0" "12:30:45" "1.2.3" "{\"ip\":1}" "a\":"
    "19.99" "1_0" "NaN" "free" "live" "import" "[[" "purchase" "page"
""")
TIMES = pieces(r"""
    1767225600 1767225600123 1767225600123456 1767225600123456789 99999999999 100000000000 99999999999999 -1 0
    100000000000000 100000000000000000 9223372036854775808 -9223372036854775 1767225600.123456789 1.7672256E12
    "1767225600123" "1767225600.5" "2026-01-01T00:00:00Z" "2026-01-01T00:00:00.999999999Z" "2026-01-01t00:00:00z"
    "2026-01-01T05:30:00.5+05:30" "2026-01-01T00:00:00-0800" "2026-01-01T00:00:00+01" "2026-01-01T00:00:00"
    "2026-02-30T00:00:00Z" "2024-02-29T23:59:59.0009-00:00" "2026-01-01T24:00:00Z" "2026-01-01T23:59:60Z" "2026-01-01"
    "1970-01-01T00:00:00+01:00" "1969-12-31T23:59:59.9999Z" "1969-12-31T23:30:00-01:00" "2300-01-01T00:00:00Z"
    "0001-01-01T00:00:00Z" "2026-01-01T00:00:00Z\n" "2026-01-01\u000000:00:00Z" "2026-01-01T00:00:00,5Z" "" null
""")
KEYS = pieces(r"""
    a b plan é \u0061 a\u0000 a\ufffd ip IP_address client-ip i\np İp zip :ip build page revenue url \"
    type event name time data
""")
USUAL = {"user_id": '"ann"', "timestamp": "1767225600000", "origin": '"import"', "revenue": "19.99"}
USUAL |= {"received_at": '"2026-01-01T00:00:01Z"', "properties": '{"n":1}'}


def any_value(random, depth=0):
    match random.randrange(12 if depth < 3 else 9):
        case 0 | 1 | 2:
            return random.choice(NUMBERS)
        case 3:
            return repr(random.uniform(-1, 1) * 10 ** random.randrange(-8, 20))
        case 4:
            return random.choice(
                ["null", "true", "false", "[]", "{}", "[" * (deep := random.randint(29, 33)) + "]" * deep]
            )
        case 9:
            return f"[{','.join(any_value(random, depth + 1) for _ in range(random.randrange(4)))}]"
        case 10 | 11:
            return as_object(random, any_members(random, depth + 1))
    return random.choice(TEXTS)


def any_members(random, depth):
    return [(random.choice(KEYS), any_value(random, depth)) for _ in range(random.randrange(4))]


def as_object(random, members):
    space = random.choice(["", "", " ", "\n\t", "\r\n"])
    return "{" + ",".join(f'{space}"{key}"{space}:{space}{value}' for key, value in members) + space + "}"


def any_record(random, oddness):
    has_only_our_keys = random.random() < 0.5
    members = [] if has_only_our_keys else any_members(random, 0)
    for name, wire in WIRE_NAMES.items():
        count = random.random() < (0.95 if name == "timestamp" else 0.6)
        for _ in range(count + (random.random() < oddness / 10)):
            value = USUAL.get(name, f'"{name}{random.randrange(9)}"')
            if random.random() < oddness:
                value = any_value(random)
            elif name in ("timestamp", "received_at") and random.random() < oddness * 4:
                value = random.choice(TIMES)
            elif name == "properties":
                value = as_object(random, any_members(random, 1))
            members.append((wire if has_only_our_keys else random.choice([name, wire]), value))
    random.shuffle(members)
    value = as_object(random, members).encode()
    if random.random() >= oddness:
        return value
    at = random.randrange(len(value))
    inserted = random.choice([b"\x00", b"\xff", b"\xed\xa0\x80", b"\xc0\x80", b"\n", b",", b"NaN", b"\\", b"0", b"."])
    framed = [b"\xef\xbb\xbf" + value, b" " + value + b"\n", value + b"\n" + value, b" [" + value + b"]", value[:at]]
    return random.choice([*framed, *[value[:at] + inserted + value[at:]] * 5, None, encode(ClickEvent(user_id="u"))])


def message(value, row=0, key=b"key", sent=1767225609000, headers=None):
    return Message(topic="t", partition=row % 3, offset=row, key=key, value=value, timestamp=(1, sent), headers=headers)


def any_message(random, row, value):
    first = [(FIRST_POSITION, b"0-1-2"), (FIRST_TIMESTAMP, b"5")]
    headers = random.choice([*[None] * 20, [("traceparent", b"00")], first, first[:1], first[1:]])
    key = random.choice([b"key", b"key", None, b"", b"null", b"\xff\x00"])
    return message(value, row, key, random.choice([1767225609000, 1767225609000, -1, 2**62]), headers)


@pytest.fixture
def compare(monkeypatch):
    """Holds the two ways equal, and gives the offsets that the batch had to read one by one."""
    slow = []
    monkeypatch.setattr(batch, "decode_message", lambda m, *rest: slow.append(m.offset()) or decode_message(m, *rest))

    def check(messages):
        slow.clear()
        decoded = batch.decode_batch(messages, 2)
        rows = iter(decoded.events.to_dicts())
        for index, one in enumerate(messages):
            try:
                expected = to_record(decode_message(one, 2)) | {"partition": one.partition(), "offset": one.offset()}
            except UnreadableRecord as error:
                assert str(decoded.unreadable.get(index)) == str(error), one.value()
            else:
                assert next(rows) == expected, one.value()
        assert next(rows, None) is None
        return slow

    return check


@pytest.mark.parametrize(("seed", "size", "batches"), [(0, 1, 120), (1, 6, 100), (2, 2500, 1)])
@pytest.mark.parametrize("oddness", [0.02, 0.15])
def test_any_batch_gives_what_its_records_give_singly(compare, seed, size, batches, oddness):
    random, slow = Random(seed), 0
    for _ in range(batches):
        slow += len(compare([any_message(random, row, any_record(random, oddness)) for row in range(size)]))
    assert 0.05 < slow / size / batches < 0.9


@pytest.mark.parametrize("field", [*WIRE_NAMES.values(), "page", "plan"])
def test_each_odd_value_in_each_field_alone_and_among_others(compare, field):
    odd = [*NUMBERS, *TEXTS, *TIMES, "true", "false", "[]", "{}", "[1]", "[" * 100_000 + "]" * 100_000]
    messages = [message(f'{{"timestamp":1,"{field}":{value}}}'.encode(), row) for row, value in enumerate(odd)]
    slow = set(compare(messages))
    compare([one for one in messages if one.offset() not in slow])  # One bad record changes how all are parsed.
    for one in messages if field in ("timestamp", "receivedAt", "userId") else ():
        compare([one])


ORDINARY = {
    "the least": '{"page": "/home", "timestamp": 1767225600000}',
    "Node": '{"eventId":"e","eventType":"purchase","userId":42,"timestamp":"2026-01-01T00:00:00.120Z","revenue":19.99,'
    '"title":"Zoë 😀","properties":{"z":1,"items":[{"sku":"a","price":9.5}],"at":"12:30:45"}}',
    "Go": '{"event_id":"e","event_type":"","user_id":"u","timestamp":"2026-01-01T01:00:00.123456789+01:00","revenue":0,'
    r'"url":"/?a=1\u0026b=2","referrer":"","properties":null,"plan":"pro","ip":"192.0.2.1","type":"article"}' + "\n",
    "Jackson": '{"eventId":null,"userId":9007199254740993,"timestamp":1767225600.123000000,"revenue":10.50,'
    '"receivedAt":null,"properties":{"big":1.0E10,"client":{"ip":"::1"}}}',
    "Gson, pretty": '{\n  "anonymousId": "a",\n  "timestamp": "2026-01-01T00:00:00.000+0000",\n  "revenue": "5.10",\n'
    '  "url": "/?a\\u003d1",\n  "properties": {}\n}',
}


@pytest.mark.parametrize("producers", [*([name] for name in ORDINARY), list(ORDINARY)], ids="+".join)
def test_what_ordinary_producers_write_is_read_as_columns(compare, producers):
    traced = [("traceparent", b"00")]
    assert compare([message(ORDINARY[name].encode(), row, headers=traced) for row, name in enumerate(producers)]) == []


@pytest.mark.parametrize(
    "bad",
    ['{"a":', '{"timestamp":"2026-02-30T00:00:00Z"}', '{"timestamp":1,"url":[]}', '{"timestamp":1,"event":"buy"}'],
)
def test_only_a_bad_record_is_read_singly(compare, bad):
    values = [ORDINARY["Node"].encode(), encode(ClickEvent(user_id="u"))] * 1200
    values[1500] = bad.encode()
    assert compare([message(value, row) for row, value in enumerate(values)]) == [1500]


def test_numbers_are_not_rounded_and_keys_keep_their_order():
    value = b'{"z":1,"userId":9007199254740993,"timestamp":1,"revenue":999999999.00005000001,"b":0,"b":2.50,'
    value += b'"properties":{"y":0.1234567890123456789,"z":{"d":1,"c":2}}}'
    (event,) = batch.decode_batch([message(value)]).events.to_dicts()
    assert (event["user_id"], event["revenue"]) == ("9007199254740993", 9999999990001)
    assert event["properties"] == '{"z":{"d":1,"c":2},"b":2.5,"y":"0.1234567890123456789"}'
