"""What `redact` matches. tests/schemas/test_rules.py holds the ways in equal."""

import html
import json
from urllib.parse import quote, quote_plus

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickstream.common import ClickstreamError, Settings, load_settings
from clickstream.schemas.redaction import MARK, Redactor
from clickstream.schemas.redaction.columns import redact_columns, would_change

EMAIL = Redactor(["email"])
CARD = r"\b\d{4} ?\d{4} ?\d{4} ?\d{4}\b"


def marked(text):
    """What stands between « and » is to go."""
    parts = text.replace("»", "«").split("«")
    return "".join(parts), "".join(MARK if index % 2 else part for index, part in enumerate(parts))


@pytest.mark.parametrize(
    "text",
    [
        "«ann@shop.example»",
        "Write to «Ann.O'Neil+news@mail.Shop.co.uk». Or '«bob@163.com»', <«c_d@2x.com»>, mailto:«e@xn--80a.xn--p1ai»",
        "https://a.example/u/«ann%40shop.example»/edit?x=a%20b&to=«b%2Bc%40d.org»&y=%C3%A9#z",
        "/in?next=%2Fa%3Fe%3D«ann%2540shop.example»%26x%3D1",
        "?q=hello%20«ann@shop.example»&r=write+to+«ann%40shop.example»+now&s=«ann+tag%40shop.example»",
        "?a=«a@b.org»,«c@d.org»;«e@f.org»+«g@h.org»",
        r'{"to":"hi\n«ann\u0040shop.example»\"","b":"«j\u00f6rg\\u0040shop.example»"}',
        "«ann&#64;shop.example» «b&#x40;c&period;org» «d&commat;e.org»&amp;«f&amp;#064;g.org» «h%26%2364%3Bi.org»",
        "«jörg@müller.de» «иван@почта.рф» «用户@例子.中国» «राम@डाटामेल.भारत» «jo\u0308rg@shop.example»获取",
        "«j%C3%B6rg%40m%C3%BCller.de» «j%F6rg%40shop.example» «a%u0040b.org» «%61%25%34%30b.org»",
        "/invoices/«ann@shop.example».pdf /«ann@shop.example»-2026.csv /«ann@shop.example»_3",
        "https://«ann»@shop.example/a http://u:«word»@shop.example https://shop.example,«ann@shop.example»",
        "/img/logo@2x.png logo@2x.a1.min.webp icon@1.5x.PNG hero%402x-dark.jpg logo@dark.svg",
        "/@handle /@ann.bsky.social /%40handle @ann.example follow+me+%40shop.example /maps/@52.52,13.40,14z",
        "pkg@1.2.3 /@scope/pkg@1.2.3-beta.rc/index.js vue@3.x.min.js pkg@latest pkg@v2.0.final ann@localhost 5 @ 3.50",
    ],
)
def test_addresses_go_and_the_rest_stays_as_it_was_written(text):
    before, after = marked(text)
    assert EMAIL.text(before) == after


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (CARD, "?a=«4111+1111+1111+1111»&b=x%20«4111%201111%201111%201111»&c=%20«4111111111111111»&d=4111"),
        (r"\d{6}", "a%201234"),
        (r"token=[^&]+", "?«token=a%26b»&next=%3F«token%3Da%2526b»%26x%3D1"),
        (r"\+49\d+", "«+4930123» «%2B4930123»"),
        (r"^\d{3}$", "«123»"),
        (r"^\d{3}$", "1234"),
        (r"(?i)größe \pL+", "é «GRÖßE+ẞé»!"),
        (r"[a-z]{8}", "«abcdefgh» [redacted]"),
        (r"[$^]x", "«^x» x"),
    ],
)
def test_a_pattern_holds_on_every_layer_of_escapes(pattern, text):
    before, after = marked(text)
    assert Redactor([pattern]).text(before) == after


def test_properties_stay_json_and_lose_no_value():
    document = {"a@b.org": 1, MARK: 2, "c@d.org": [{"a@b.org": 'x\n"e@f.org'}], "n": 123, "m": [1234, 123.5, "123"]}
    expected = {f"{MARK} 2": 1, MARK: 2, f"{MARK} 3": [{f"{MARK} 2": f'x\n"{MARK}'}], "n": MARK}
    expected["m"] = [1234, 123.5, MARK]
    assert json.loads(Redactor(["email", r"^\d{3}$"]).json(json.dumps(document))) == expected
    assert (
        EMAIL.json('{"a": 1.10, "b" : "\\u00e9", "c":"a\\u0040b.org"}')
        == '{"a": 1.10, "b" : "\\u00e9", "c":"[redacted]"}'
    )
    assert EMAIL.json("{broken a@b.org") == "{broken [redacted]"


def test_an_unread_event_keeps_its_ids_and_its_time():
    event = {"userId": "a@b.org", "timestamp": 1767268800000, "revenue": "a@b.org", "properties": {"userId": "a@b.org"}}
    redactor = Redactor(["email", r"\d{9,}"])
    assert json.loads(redactor.data(json.dumps(event).encode())) == event | {
        "revenue": MARK,
        "properties": {"userId": MARK},
    }
    assert (redactor.data(b"\xff\x00 none"), redactor.data(b"\x00 a@b.org")) == (b"\xff\x00 none", b"\x00 [redacted]")


ENCODINGS = [
    lambda text: quote(text, safe=""),
    lambda text: json.dumps(text)[1:-1].replace("@", "\\u0040"),
    lambda text: html.escape(text).replace("@", "&#64;"),
    lambda text: html.escape(text).replace("@", "&#x40;"),
    lambda text: text,
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text('é&%"\\/<😀 ='), st.lists(st.sampled_from(ENCODINGS), max_size=3), st.booleans())
def test_an_address_is_found_under_any_encodings(noise, encodings, is_form):
    parts = [f"{noise}=", "jörg.o@shop.example", f"/{noise}"]
    for encode in [*encodings, *[quote_plus] * is_form]:
        parts = list(map(encode, parts))
    assert EMAIL.text("".join(parts)) == parts[0] + MARK + parts[2]


PIECES = ["a", "bc", "12", "@", ".", "org", "%40", "%", "25", "+", " ", "\\", "u0040", "&", "#64;", MARK, "]", '"', "é"]
PATTERNS = ["email", r"\d\d", "^a", r"c$", r"\bbc\b", r"\]\w", "[a-z]{3}", "a[^ ]+", r"\W\W", "a b", r"\D2"]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.lists(st.sampled_from(PATTERNS), min_size=1, max_size=3),
    st.lists(st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join), min_size=3, max_size=3),
)
def test_it_is_idempotent_and_columns_give_the_same(patterns, texts):
    redactor, (url, key, value) = Redactor(patterns), texts
    record = {"user_id": url, "url": url, "title": None, "properties": json.dumps({key: [value], "k": 12})}
    once = redactor.record(record)
    assert (once["user_id"], once["url"]) == (url, redactor.text(url))
    assert next(iter(json.loads(once["properties"]).values())) == [redactor.text(value)]
    assert redactor.record(once) is once
    frame = pl.DataFrame([record, once], schema=dict.fromkeys(record, pl.String))
    assert redact_columns(redactor, frame).to_dicts() == [once, once]
    assert would_change(redactor, frame).to_list() == [once != record, False]


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("(a+)+$", "a" * 200_000 + "!", None),
        ("a*b|a", "a" * 200_000, MARK * 1001),
        ("email", "a" * 200_000 + "@", None),
        ("email", "a@" + "1." * 100_000, None),
        ("email", "a@b" * 50_000, None),
        ("email", "%" + "25" * 100_000 + "40", None),
        ("^a", "a" * 200_000, MARK + "a" * 199_999),
        (r"\]a", "]" + "a" * 200_000, MARK),
    ],
    ids=range(8),
)
def test_texts_that_would_take_a_backtracking_search_for_ever_are_answered(pattern, text, expected):
    assert Redactor([pattern]).text(text) == (expected or text)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(a", "neither 'email' nor a regular expression: missing \\)"),
        ("(?<=a)b", "no lookaround"),
        (r"(a)\1", "no backreference"),
        (r"\C", "cut a character"),
        ("", "matches empty text"),
        (r"\d*", "matches empty text"),
        (r"a|\b", "matches empty text"),
        ("E-mail", "write 'email'"),
    ],
)
def test_a_bad_pattern_is_a_settings_error(pattern, message):
    with pytest.raises(ClickstreamError, match=f"Setting redact: .*{message}"):
        Settings().replace(redact=["email", pattern])


@pytest.mark.parametrize("text", [r"email, \d{3,4}", r'["email", "\\d{3,4}"]'])
def test_the_environment_can_give_it(monkeypatch, text):
    monkeypatch.setenv("CLICKSTREAM_REDACT", text)
    assert load_settings().redact == ("email", r"\d{3,4}")
