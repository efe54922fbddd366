"""Handlers with `key=`, and emitting plain JSON, in the test kit."""

from datetime import datetime
from uuid import UUID

import pytest

from clickstream.common import ClickstreamError
from clickstream.consumers import App
from clickstream.consumers.testing import TestKit
from clickstream.schemas import ClickEvent


def pay(user, card, **fields):
    return ClickEvent(user_id=user, properties={"card": card}, **fields)


def by_card(key=lambda event: event.properties["card"], **options):
    app = App()

    @app.handler("#", key=key, **options)
    def watch(event, ctx):
        ctx.state.setdefault("seen", []).append(f"{event.user_id} {ctx.timer or ctx.key}")
        if not ctx.timer:
            ctx.schedule("quiet", after="1h")

    return app


def test_state_and_timers_go_by_the_key_and_duplicates_by_the_user():
    events = [pay("ann", "a", event_id="1"), pay("bob", "a", event_id="1"), pay("ann", "b", event_id="2")]
    with TestKit(by_card()) as kit:
        kit.run([*events, events[0], pay("ann", "c", event_id="1")]).advance("2h")
        assert kit.state("watch", "a") == {"seen": ["ann a", "bob a", "bob quiet"]}
        assert kit.state("watch", "b") == {"seen": ["ann b", "ann quiet"]}
        assert kit.state("watch", "c") == kit.state("watch", "ann") == {}


def test_the_filters_come_before_the_key():
    unwanted = [{"origin": "import"}, {"user_agent": "Googlebot/2.1"}, {"timestamp": "2020-01-01T00:00:00Z"}]
    with TestKit(by_card(max_age="1h"), now=datetime(2026, 1, 1)) as kit:
        kit.run(ClickEvent(user_id="ann", **fields) for fields in unwanted)
        assert kit.dead_letters == []
        (letter,) = kit.run([ClickEvent(user_id="ann")]).dead_letters
        assert letter.consumer == "watch"
        assert letter.error.endswith("KeyError: 'card'")


def test_what_a_key_can_be():
    good = [42, 42.0, "42", UUID(int=1), "é" * 512]
    bad = {"bool": True, "float": 1.5, "tuple": ("a", 1), "1,026 bytes": "é" * 513, "NUL": "a\0", "surrogate": "\ud800"}
    keys = [*good, None, "", *bad.values()]
    with TestKit(by_card(lambda event: keys[event.properties["card"]])) as kit:
        kit.run(pay("ann", number) for number in range(len(keys)))
        assert kit.state("watch", 42) == {"seen": ["ann 42"] * 3}
        assert [len(kit.state("watch", key)["seen"]) for key in good[3:]] == [1, 1]
        assert kit.state("watch", "ann") == {}
        for words, letter in zip(bad, kit.dead_letters, strict=True):
            assert words in letter.error


@pytest.mark.parametrize("key", ["card", lambda: 1, lambda event: (yield)])
def test_a_key_that_is_no_function_of_the_event_is_refused(key):
    with pytest.raises(ClickstreamError, match=r"^key (must be a function of \(event\)|cannot yield)"):
        by_card(key)


def test_a_dict_that_cannot_be_emitted_fails_the_attempt_with_the_cause():
    cases = {
        "needs another topic": [({}, None), ({}, "website-clicks"), ({}, "website-clicks.dlq")],
        "is no topic name": [({}, "my alerts"), ({}, "")],
        "is not JSON": [({"a": value}, "alerts") for value in (float("nan"), datetime.now(), {1}, "\ud800")],
        "the limit is 524,288": [({"a": "x" * (512 << 10)}, "alerts")],
        "takes a ClickEvent or a dict, not list": [([], "alerts")],
    }
    given = [(words, case) for words, some in cases.items() for case in some]
    app = App()
    app.handler("#", name="tell", attempts=1)(lambda event, ctx: ctx.emit(*given[event.properties["card"]][1]))
    with TestKit(app) as kit:
        kit.run(pay("ann", number) for number in range(len(given)))
        assert kit.emitted == []
        for (words, _), letter in zip(given, kit.dead_letters, strict=True):
            assert words in letter.error
