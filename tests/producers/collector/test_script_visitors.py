"""Whom our script takes the visitor for: through sign-ins, across tabs, and when cookies are cleared."""

import json
from urllib.parse import quote

from support.browsers import HIDE, settle
from support.trackers import delivered, snippet

NOTHING = {"cookies": [], "origins": []}


def with_attributes(tag, attributes):
    return tag.replace("data-key", f"{attributes} data-key")


def people(events):
    """Each event's user, or None if it has none, and its anonymous id as a number in order of appearance."""
    browsers = list(dict.fromkeys(event.anonymous_id for event in events))
    assert None not in browsers
    return [(None if e.user_id == e.anonymous_id else e.user_id, browsers.index(e.anonymous_id)) for e in events]


def send(page):
    page.evaluate(HIDE)
    settle(page)


def test_the_tag_names_the_user(page, site, collector, settings):
    pages = [
        ("", (None, 0)),
        ('data-user=""', (None, 0)),
        ('data-user="None"', (None, 0)),
        ('data-user="ann"', ("ann", 0)),
        ('data-user="ann"', ("ann", 0)),
        ("", ("ann", 0)),
        ('data-user="Bö; b"', ("Bö; b", 1)),
        ('data-user=""', (None, 2)),
    ]
    tag = site.scripts
    for attribute, _ in pages:
        site.scripts = with_attributes(tag, attribute)
        page.goto(site.url())
    site.scripts = snippet("Signing in and out", collector.url)
    page.goto(site.url())

    assert people(delivered(settings, 9)) == [*(expected for _, expected in pages), ("user-42", 2)]


def test_identify_starts_a_new_anonymous_id_for_another_user_and_refuses_what_is_no_id(page, site, settings):
    warnings = []
    page.on("console", lambda message: message.type == "warning" and warnings.append(message.text))
    page.goto(site.url())
    page.evaluate("""async () => {
        const apart = () => new Promise(done => setTimeout(done, 2));  // Only their times order two users' events.
        for (const id of [42, "42", 42n, {id: 7}, [7], true, NaN, () => 7]) {
            await apart(); clickstream.identify(id) }
        clickstream.track("still");
        for (const id of [0, null, 0, "ann"]) { await apart(); clickstream.identify(id) }
    }""")

    assert people(delivered(settings, 9)) == [(None, 0), *[("42", 0)] * 4, ("0", 1), (None, 1), ("0", 1), ("ann", 2)]
    assert ["identify takes a string or a number" in warning for warning in warnings] == [True] * 5


def test_what_the_first_release_left_in_a_browser_still_serves(page, site, settings):
    unsent = {"eventId": "e", "eventType": "unsent", "timestamp": 1767225600000, "anonymousId": "old", "userId": 42}
    page.add_init_script(f"localStorage['clickstream:key-1:1767225600000:1000000000:e'] = '{json.dumps(unsent)}'")
    site.scripts = with_attributes(site.scripts, 'data-consent="wait"')
    for user in (42, {"id": 42}):
        value = quote(json.dumps({"consent": True, "anonymousId": "old", "userId": user}))
        page.context.add_cookies([{"name": "clickstream", "value": value, "domain": ".shop.test", "path": "/"}])
        page.goto(site.url())
        page.evaluate("clickstream.identify('42')")
        send(page)

    events = delivered(settings, 5)
    assert [event.user_id for event in events] == ["42", "42", "42", "old", "42"]
    assert {event.anonymous_id for event in events} == {"old"}


def test_a_cleared_consent_stays_cleared(page, site, settings):
    site.scripts = with_attributes(site.scripts, 'data-consent="wait" data-user="ann"')
    page.goto(site.url())
    page.evaluate("clickstream.optIn()")
    send(page)
    page.context.clear_cookies()
    page.click("[name=buy]")
    page.evaluate("history.pushState({}, '', '/cart')")
    send(page)
    assert page.context.storage_state() == NOTHING
    assert len(delivered(settings, 1)) == 1
    page.evaluate("clickstream.optIn()")

    assert people(delivered(settings, 3)) == [("ann", 0), (None, 1), (None, 1)]


def test_a_cleared_user_stays_cleared(page, site, settings):
    page.goto(site.url())
    page.evaluate("clickstream.identify('user-42'); localStorage.clear(); document.title = 'Late'")
    page.context.clear_cookies()
    page.keyboard.press("j")
    assert page.context.storage_state() == NOTHING
    page.click("[name=buy]")

    assert "user-42" not in str(page.context.storage_state())
    assert people(delivered(settings, 3)) == [(None, 0), ("user-42", 0), (None, 1)]


def test_tabs_that_wait_for_consent_become_one_visitor(page, site, settings):
    site.scripts = with_attributes(site.scripts, 'data-consent="wait"')
    first, second, third = tabs = [page, page.context.new_page(), page.context.new_page()]
    for tab, host in zip(tabs, ["www.shop.test", "www.shop.test", "pay.shop.test"], strict=True):
        tab.goto(site.url(host=host))
    second.evaluate("clickstream.identify('ann')")
    first.evaluate("clickstream.optIn()")
    second.evaluate("clickstream.optIn()")
    third.click("[name=buy]")  # It is never told of the consent.
    first.evaluate("clickstream.reset()")
    second.click("[name=buy]")

    assert people(delivered(settings, 6)) == [*[(None, 0)] * 3, ("ann", 0), ("ann", 0), (None, 1)]


def test_what_waited_in_one_tab_is_dropped_by_a_refusal_in_another(page, site, settings):
    site.scripts = with_attributes(site.scripts, 'data-consent="wait"')
    other = page.context.new_page()
    other.goto(site.url("/other"))
    page.goto(site.url())
    page.evaluate(f"clickstream.track('waited'); {HIDE}")
    other.evaluate("clickstream.optOut()")
    page.evaluate("clickstream.optIn()")
    settle(page)

    assert [(event.event_type, event.url) for event in delivered(settings, 1)] == [("page_view", site.url())]
