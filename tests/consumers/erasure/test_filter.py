import json
import random

import polars as pl
import pytest

from clickstream.common import ClickstreamError, Settings
from clickstream.consumers.erasure.entries import ANY_SITE, Erasure, hasher, key_id
from clickstream.consumers.erasure.filter import Erased, people_in
from clickstream.schemas import ClickEvent, encode

T = 1_700_000_000_000


def erasure(at, ids, suppress=False, key="key"):
    hashes = {site: [hasher(key)(name)] for site, name in ids}
    return Erasure(at=at, suppress=suppress, key=key, key_id=key_id(key), hashes={"erased": hashes})


LIST = Erased(
    Settings(),
    [
        erasure(T + 2, [("a", "ann"), (ANY_SITE, "bob")]),
        erasure(T + 4, [("a", "ann")], key="another"),
        erasure(T + 1, [("b", "cy")], suppress=True),
    ],
)


def covers_record(key, value, sent=0):
    return LIST.is_surely_theirs(people_in(key, value, sent))


def test_every_form_of_an_event_is_covered_if_either_time_is_before_its_erasure():
    chance, cutoffs = random.Random(1), {("a", "ann"): 4, ("a", "bob"): 2, ("b", "bob"): 2, ("b", "cy"): 99}
    users = ["ann", "bob", "cy", "dee"]
    rows = [(chance.choice("ab"), chance.choice(users), chance.randrange(7), chance.randrange(7)) for _ in range(500)]
    expected = [min(times) < cutoffs.get((site, user), 0) for site, user, *times in rows]
    times = pl.col("timestamp", "received_at")
    frame = pl.DataFrame(rows, ["site", "user_id", "timestamp", "received_at"], orient="row").with_columns(times + T)
    archived = frame.with_columns((times * 1000).cast(pl.Datetime("us", "UTC")))
    events = [ClickEvent(**row) for row in archived.to_dicts()]
    assert LIST.covers(frame).to_list() == LIST.covers(archived).to_list() == expected
    assert list(map(LIST.covers_event, events)) == [covers_record(None, encode(e)) for e in events] == expected
    assert len(LIST.without(frame)) == expected.count(False)


def test_a_record_that_is_no_event_goes_by_its_key_or_the_user_in_its_json():
    assert covers_record(b"ann", b"\xff", T) and not covers_record(b"ann", b"\xff", T + 4)
    for document, is_covered in [
        ({"userId": "ann", "timestamp": "never"}, True),
        ({"anonymousId": "ann"}, True),
        ({"userId": "ann", "site": "b"}, False),
        ({"userId": "dee", "anonymousId": "ann"}, False),
    ]:
        assert covers_record(None, json.dumps(document).encode(), T) == is_covered


def test_the_hashes_never_change():
    assert hasher("key")("ann") == "a1c910602f9972e79012d2ae"


def test_a_newer_format_and_a_missing_key_are_named():
    with pytest.raises(ClickstreamError, match="format 2, which is too new"):
        Erasure.read('{"format": 2}')
    keyless = [erasure(T, [("a", "ann")]).model_copy(update={"key": None})]
    assert Erased(Settings(erasure_key="key"), keyless).has("ann")
    for settings in (Settings(), Settings(erasure_key="wrong")):
        with pytest.raises(ClickstreamError, match="Set erasure_key"):
            Erased(settings, keyless)
