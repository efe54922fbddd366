"""Reading by columns gives what reading row by row does: the same records, order, ids, rejects and refusals."""

import io
import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import product
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clickstream.common.errors import ClickstreamError
from clickstream.producers.importer import ImportOptions, json_rows, line_blocks, run
from clickstream.producers.importer.table import Row, nested_columns
from clickstream.producers.importer.text_file import TextFile

ODD = [
    *("", " ", "NULL", "NA", "-", "null", "\\N", " a", "a ", "\ta", "a\x1f", "\xa0a", "e\u0301", "é", "敌", "\ufeffa"),
    *("a\x00b", "a\x7f", 'say "x"', '"', "a\\b", 'a\\"', "a,b;c|d\te", "a\nb", "a\n\nb,1767225600\n", "x^", "/a", "0"),
    *("203.0.113.1", "203.0.113.1:80", "1.2.3.4.5", "::1", "[::1]:80", "fe80::1%a", "12:30", "12.0", "1.5E+18", "007"),
    *('{"a": 1}', '{"ip": "203.0.113.1", "b": [1.50]}', '["203.0.113.1"]', "{", "{}", '{"sku": 2}', "[object Object]"),
]
TIMES = [
    *("1767225600", "1767225600.5", "1767225600.123456789", "1767225600123", "1767225600123456", "9" * 19, "9" * 10),
    *("202601010000", "20260101000000", "0767225600", "17672256001", "1767225600123.5", "1.7e9", "2026-01-01"),
    *("13/02/2026 00:00", "01/02/2026 00:00", "2026-01-01T00:00", "2026-01-01T00:00:00.", "2026-01-01t00:00:00z"),
]
DAYS = ["2026-01-01", "2026-03-29", "2026-10-25", "2026-10-04", "2024-02-29", "1970-01-01", "8999-12-31"]
BAD_DAYS = ["2026-02-30", "2026-13-01", "1969-12-31", "0000-01-01", "9000-01-01", "13/02/2026", " 2026-1-1 "]
ZONES = ["", "", "Z", " UTC", "+05:30", "-0800", "+01", "-00:00", "+19:59", "+24:00", " +01:00"]


def clock(random):
    hour, second = random.choice([0, 1, 2, 3, 12, 23, 23, 24]), random.choice([0, 0, 7, 30, 59, 59, 60])
    fraction = random.choice(["", "", ".5", ".25", ".007", ".999999", ".123456789", ",5"])
    return f"{hour:02}:{random.choice([0, 30, 59]):02}:{second:02}{fraction}{random.choice(ZONES)}"


def day(random):
    return random.choice(DAYS if random.random() < 0.9 else BAD_DAYS)


def moment(random):
    return random.choice(TIMES) if random.random() < 0.3 else day(random) + random.choice("T ") + clock(random)


def among(*choices):
    return lambda random: random.choice(choices)


WORDS = among("a", "b c", "https://shop.example/a?b=1,2", "/a", "42", "")
USERS = [["user_id"], ["user_id", "anonymous_id"], ["anonymous_id"]]
CLOCKS = [{"ts": moment}, {"ts": moment}, {"date": day, "time": clock}]
OPTIONAL = {
    **dict.fromkeys(("event_id", "url", "referrer", "title", "country", "site", "source", "version"), WORDS),
    **dict.fromkeys(("sku", "SKU 2", "a", "app_version", "é", 'a "b"', "*", "^a.*$1", "ip", "type"), WORDS),
    "event": among("page_view", "Page View", "screen", "buy", ""),
    "revenue": among("", "", "19.99", "-5", "€5.25", "1,234.50", "1.234", "1e3", "2000000000", "0.00005", "USD 3"),
    "currency": among("", "EUR"),
    "properties": among("", '{"b": 1, "c": {"d": null}}', '{"a": "x"}', "text"),
}
STAMPS = [datetime(2026, 3, 29, 2, 30, tzinfo=UTC) + timedelta(microseconds=n) for n in (0, 1, 250_000, -(10**16))]
TYPED = [
    (pa.int64(), [0, -7, 12, 1_767_225_600, 1_767_225_600_123, 20_260_101]),
    (pa.uint64(), [2**64 - 1, 1_767_225_600]),
    (pa.float64(), [0.0, -0.0, 19.99, 1e18, 1_767_225_600.5, float("nan")]),
    (pa.bool_(), [True, False]),
    (pa.decimal128(10, 3), [Decimal("1.234"), Decimal("12.000")]),
    (pa.binary(), [b"a", b"\xff", b""]),
    (pa.date32(), [date(2026, 1, 1)]),
    (pa.null(), [None]),
    (pa.dictionary(pa.int32(), pa.string()), ["a", "", "1767225600"]),
    (pa.list_(pa.binary()), [[], [b"a"]]),
    (pa.struct({"id": pa.string(), "ip": pa.string()}), [{"id": "a", "ip": "203.0.113.1"}, {"id": None}]),
    *((pa.timestamp(unit, zone), STAMPS) for unit in ("ms", "ns") for zone in (None, "UTC", "Asia/Tokyo")),
]


def random_rows(random):
    makers = dict.fromkeys(random.choice(USERS), among("ann", "bob", "17", "u-1")) | random.choice(CLOCKS)
    makers |= dict(random.sample(sorted(OPTIONAL.items()), random.randrange(9)))
    names, oddness = random.sample(list(makers), len(makers)), random.choice([0.02, 0.1, 0.3])
    rows = [
        [random.choice(ODD) if random.random() < oddness else makers[name](random) for name in names] for _ in range(60)
    ]
    return names, rows + random.choices(rows, k=20)


def random_csv(random):
    names, rows = random_rows(random)
    delimiter, quote = random.choice(",,;|\t"), random.choice(['""', '""', '\\"'])

    def written(cell):
        needs_quotes = any(mark in cell for mark in (delimiter, '"', "\n"))
        return '"' + cell.replace('"', quote) + '"' if random.random() < (0.97 if needs_quotes else 0.1) else cell

    lines = [delimiter.join(map(written, row)) for row in [names, *rows]]
    for _ in range(random.randrange(6)):
        at = random.randrange(1, len(lines))
        line = lines[at]
        damaged = ["", delimiter * (len(names) - 1), line + delimiter, line[:-3], '"' + line, line + '"', " " + line]
        lines.insert(at, random.choice(damaged))
    ending = random.choice(["\n", "\r\n"])
    return (random.choice(["", "Clicks" + ending]) + ending.join(lines) + random.choice(["", ending])).encode()


def random_parquet(random):
    names, rows = random_rows(random)
    columns = dict(zip(names, map(pa.array, zip(*rows, strict=True)), strict=True))
    for name in random.sample(names, 2):
        kind, choices = random.choice(TYPED[-6:] + TYPED[:1] if name == "ts" else TYPED)
        columns[name] = pa.array(random.choices([None, *choices * 3], k=len(rows)), kind)
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


JSON_VALUES = [
    *(
        "null",
        "true",
        "false",
        "0",
        "-0",
        "12",
        "12.0",
        "19.99",
        "1.50",
        "1e3",
        "1E400",
        "NaN",
        "1767225600",
        "[]",
        "{}",
    ),
    *("1767225600.5", "1767225600123", "20260101", str(2**63), str(-(2**70)), '"\\ud800"', '"\\u0041"', '"\\x22"'),
    *('["203.0.113.1", 1]', '{"ip": "203.0.113.1", "b": {"c": {"d": 1.10}}}', '{"url": "/p", "revenue": 5}'),
    *('{"page": {"url": "/c", "title": "T"}, "userAgent": "x"}', '[{"key": "a", "value": 1}]', "[" * 40 + "]" * 40),
]
JSON_LINES = [
    *("", " ", "{}", "[]", "7", '"a"', "null", '{"user_id": "a"', '{"user_id": "a', '{"late": 1,}', '{"a":1}{"b":2}'),
    *('{"events": [1, {"user_id": "e", "ts": 1767225600}, {"user_id": "e", "ts": 1767225600, "inner": 1}]}',),
    *('{"data": []}', '{"data": ["a"]}', '{"data": 1}', '{"user_id": "a", "ts": 1767225600, "items": [{"a": 1}]}'),
    *('{"user_id": "a", "user_id": "b", "ts": 1767225600}', '{"s\\u006bu": 1, "": 2, "a": {"": {"b": 1}}}'),
]


def random_json_lines(random):
    names, rows = random_rows(random)
    more = random.sample(["context", "n", "data", "remote_addr"], random.randrange(3))
    typed = {name: random.sample(JSON_VALUES, random.choice([1, 1, 4])) for name in [*random.sample(names, 2), *more]}
    share, gaps, space = random.choice([0.05, 1]), random.choice([0, 0.1]), random.choice(["", " "])

    def written(name, cell):
        needed = name in ("ts", "date", "time", "user_id", "anonymous_id")
        if name in typed and random.random() < (0.1 if needed else share):
            return random.choice(typed[name])
        return json.dumps(cell, ensure_ascii=random.random() < 0.5)

    lines = []
    for row in rows:
        cells = (dict(zip(names, row, strict=True)) | dict.fromkeys(more)).items()
        members = [f"{json.dumps(n)}:{space}{written(n, cell)}" for n, cell in cells if random.random() >= gaps]
        if random.random() < 0.05:
            random.shuffle(members)
        lines.append("{" + f",{space}".join(members) + "}")
    for _ in range(random.randrange(12)):
        at = random.randrange(1, len(lines))
        lines.insert(
            at, random.choice([*JSON_LINES, lines[at] + " ", " " + lines[at], lines[at] + ",", lines[at][:-3]])
        )
    return joined(random, lines)


# For each part of a log's line, what is usual and what is not.
LOG_PARTS = {
    "before": (
        ["203.0.113.1 - -", "198.51.100.7 - -", "2001:db8::1 - -", "10.0.0.1 - -", "203.0.113.1 - ann"],
        [
            *("shop.example 203.0.113.1 - -", "shop.example:443 203.0.113.1 - -", "_ 203.0.113.1 - -", "- - -", "a"),
            *("10.0.0.2:80 203.0.113.1 - -", "203.0.113.1:5000 - -", "[2001:db8::1]:5000 - -", "host.example - -"),
            *("203.0.113.1, 10.0.0.1 - -", "203.0.113.1 198.51.100.7 - -", "a b c - -", "203.0.113.1 - a b", "::1 - -"),
            *("999.1.1.1 - -", "1.2.3 - -", "2001:DB8::1 - -", "::ffff:10.0.0.1 - -", '"203.0.113.1" - -', "dead - -"),
            *("203.0.113.1 - é", "203.0.113.1\t- -", "203.0.113.1 - - ", "203.0.113.1 - " + "u" * 990, "", ": - -"),
            "- 203.0.113.1 - -",
        ],
    ),
    "time": (
        ["[01/Jan/2026:00:00:00 +0000]", "[29/Mar/2026:02:30:00 +0100]", "[31/Dec/2025:23:59:59 -0800]"],
        [
            *("[30/Feb/2026:00:00:00 +0000]", "[01/Mai/2026:00:00:00 +0000]", "[01/jan/2026:00:00:00 +0000]"),
            *("[01/Jan/2026:00:00:00.250 +0000]", "[01/Jan/2026:24:00:00 +0000]", "[01/Jan/2026:00:00 +2400]"),
            *("[01/Jan/1969:00:00:00 +0000]", "[01/Jan/2026:00:00:00 +0000] 198.51.100.9", "[01/Jan/2026:00:00:00]"),
        ],
    ),
    "method": (['"GET'], ['"POST', '"HEAD', '"get', '"', '"GET ']),
    "target": (
        ["/", "/a", "/a?b=1.css", "/v1.2/a", "/a.html#x.png", "/a.js?v=1"],
        [
            *("/A.PNG", "/a.css;v=1", "/a;b.css", "/a.css/", "/a.cs", "/a.tar.gz", "/.js", "/a.", "/a b", "*", "-", ""),
            *("http://a.zip", "https://shop.example:443/a", "//shop.example:80/a", "/é", "/\\xC3\\xA9", '/\\"', '/"'),
            *("/?ip=203.0.113.1", "/2001:db8::1", "/?a=192.0.2.1", "/?a=[::2]", "/?a[]=1", "/a.\u212aml", "/\x00"),
        ],
    ),
    "protocol": (['HTTP/1.1"', 'HTTP/2.0"'], ['"', 'HTTP/1.1 HTTP/1.1"', 'HTTP/x"']),
    "status": (["200", "200", "304"], ["206", "301", "404", "500", "20", "-", "２００"]),
    "size": (["512", "0", "-"], ["007", "x", "1.5"]),
    "referrer": (
        ['"-"', '"https://www.google.com/"', '""'],
        [
            '"http://192.0.2.1/a"',
            '"http://[::2]/"',
            '"Mozilla/5.0"',
            '"NULL"',
            '" a "',
            '"192.0.2.1"',
            '"{}"',
            '"/dead"',
        ],
    ),
    "agent": (
        ['"Mozilla/5.0 (X11) Chrome/120.0.0.0"', '"curl/8.5"'],
        ['"-"', '""', '"Bot"', '"a \\"b\\""', '"é"', '"a\\\\"', '"203.0.113.1"', '" Mozilla/5.0 "', '"cut', '"a\x7f"'],
    ),
    "rest": (
        [""],
        [
            *('"-"', '"198.51.100.9"', '"198.51.100.9, 10.0.0.1"', "0.003", "10.0.0.9", "10.0.0.9:8080", " ", "\t"),
            *("xff=198.51.100.9", 'up="198.51.100.9"', '"Mozilla/5.0"', '"2001:db8::9"', '"a\\"', "é"),
        ],
    ),
}


def random_log(random):
    """A file may have an unusual part on every line, as its format, or lack the last parts."""
    parts = list(LOG_PARTS.values())
    for at in random.sample([0, -1, -2], random.randrange(3)):
        usual, odd = parts[at]
        parts[at] = (random.sample(odd, 1) + usual * random.randrange(2), odd)
    parts, oddness = parts[: random.choice([7, 10, 10, 10, 10])], random.choice([0, 0.03, 0.1])
    lines = [
        " ".join(random.choice(odd if random.random() < oddness else usual) for usual, odd in parts).removesuffix(" ")
        for _ in range(150)
    ]
    for _ in range(random.randrange(6)):
        at = random.randrange(1, len(lines))
        line = lines[at]
        lines.insert(at, random.choice(["", " " + line, line[: random.randrange(120)], line + line, "\x0c" + line]))
    return joined(random, lines + random.choices(lines, k=20))


def joined(random, lines):
    ending = random.choice(["\n", "\r\n"])
    return (random.choice(["", "\ufeff"]) + ending.join(lines) + random.choice(["", ending])).encode()


def random_options(random):
    options = {"site": "shop", "host": "shop.example", "dates": "day-first", "decimal": "point", "all_requests": True}
    return {name: value for name, value in options.items() if random.random() < 0.5}


def outcome(settings, options):
    rejects = Path("rejects")
    rejects.write_text("")
    try:
        with run.read_files(settings, ["clicks"], ImportOptions(rejects=rejects, **options), lambda *_: None) as found:
            records = [record for batch in found[1].in_time_order() for record in batch.to_pylist()]
            return vars(found[0]), [record | {"received_at": 0} for record in records], rejects.read_text()
    except ClickstreamError as error:
        return str(error), [], rejects.read_text()


@pytest.mark.parametrize("make", [random_csv, random_parquet, random_json_lines, random_log])
@pytest.mark.slow
def test_columns_give_what_rows_do(offline, monkeypatch, make):
    by_columns, total = [], 0
    add_columns = run.Staging.add_columns
    monkeypatch.setattr(
        run.Staging, "add_columns", lambda *given: by_columns.append(len(given[1])) or add_columns(*given)
    )
    for zone, seed in product(["UTC", "Europe/Berlin", "Australia/Lord_Howe"], range(8)):
        settings, random = offline.replace(timezone=zone), Random(f"{zone} {seed}")
        Path("clicks").write_bytes(make(random))
        options = random_options(random)
        monkeypatch.setattr(line_blocks, "_BLOCK_CHARACTERS", random.choice([1500, 10**6]))
        monkeypatch.setattr(line_blocks, "_BLOCK_LINES", random.choice([17, 1000]))
        monkeypatch.setattr(run, "_PART_BYTES", random.choice([2000, 10**6]))
        found = outcome(settings, options)
        with monkeypatch.context() as patch:
            patch.setattr(run, "fits_columns", lambda *_: False)
            assert found == outcome(settings, options), (zone, seed)
        total += len(found[1])
    assert sum(by_columns) > total / 2 > 100


def test_lines_that_are_not_decoded_hide_no_column(monkeypatch, tmp_path):
    monkeypatch.setattr(line_blocks, "_BLOCK_CHARACTERS", 400)
    for seed in range(40):
        (path := tmp_path / "clicks").write_bytes(random_json_lines(Random(seed)))
        table = json_rows.read_json(TextFile(path, "utf_8"), {"user_id", "ts"}.__contains__)
        assert table.columns == nested_columns(row.cells for row in table.rows() if isinstance(row, Row)), seed


def test_json_with_very_many_long_keys_has_all_its_columns(monkeypatch, tmp_path):
    rows = [{f"{number:0100}": {"a": 1}} for number in range(600)] * 2
    (path := tmp_path / "clicks").write_text("".join(json.dumps(row) + "\n" for row in rows))
    monkeypatch.setattr(line_blocks, "_BLOCK_LINES", 600)
    assert json_rows.read_json(TextFile(path, "utf_8"), bool).columns == nested_columns(rows)


@pytest.mark.parametrize("name", ["^/shop/.*$", "^($", "*", "index", "literal"])
def test_a_name_may_look_like_a_pattern(read, name):
    line = json.dumps({"user": "a", "ts": 1767225600, name: "x"})
    found = read(f"{line}\n", f"user,ts,{name}\nb,1767225600,x\n")
    assert found.get("properties") == [{name: "x"}] * 2


LINES = {
    "json": '{"user": "a", "ts": 1767225600, "url": "/%s"}\n',
    "log": '203.0.113.1 - - [01/Jan/2026:00:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "Mozilla/5.0 %s"\n',
}


@pytest.mark.parametrize("kind", LINES)
@pytest.mark.parametrize("text", ["+2AA-", "x" * 600_000, "x" * 5_000_000], ids=["surrogate", "large", "too long"])
@pytest.mark.parametrize("size", [100, 10**7])
def test_a_line_that_no_column_can_hold_is_read_as_a_row(offline, monkeypatch, kind, text, size):
    monkeypatch.setattr(line_blocks, "_BLOCK_CHARACTERS", size)
    lines = [LINES[kind].replace("+", "+-") % part for part in ("a", "b", text, "c")]
    Path("clicks").write_text("".join(lines) + "cut")
    found = outcome(offline, {"encoding": "utf-7"})
    assert len(found[1]) == (4 if len(text) < 10 else 3)
    monkeypatch.setattr(run, "fits_columns", lambda *_: False)
    assert found == outcome(offline, {"encoding": "utf-7"})


def test_a_quoted_field_may_span_blocks_and_hold_what_look_like_rows(read, monkeypatch):
    monkeypatch.setattr(line_blocks, "_BLOCK_LINES", 2)
    title = "x\n" + "b,1767225600,y\n" * 5 + "z"
    found = read(f'user,ts,title\na,1767225600,"{title}"\nc,1767225600,\nd,never,\n')
    assert found.get("userId", "title") == [("a", title), ("c", None)]
    assert [reject["line"] for reject in found.rejects] == [10]


def test_a_line_too_long_to_read_costs_only_itself(read, monkeypatch):
    monkeypatch.setattr(line_blocks, "_BLOCK_CHARACTERS", 100)
    found = read(f"user,ts,title\na,1767225600,\nb,1767225600,{'x' * 5_000_000}\nc,1767225600,\nd,never,\n")
    assert found.get("userId") == ["a", "c"]
    assert [reject["line"] for reject in found.rejects] == [3, 5]


def test_half_a_surrogate_pair_is_repaired(read):
    assert (
        read(b"user,ts,title\n" + b"a,1767225600,x\n" * 400 + b"a,1767225600,+2AA-\n", encoding="utf-7").get("title")[
            -1
        ]
        == "\ufffd"
    )
