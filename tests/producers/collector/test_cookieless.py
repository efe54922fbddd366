"""Visitors without a cookie, from real collectors and real Chromium."""

import re
import socket
from datetime import UTC, datetime, timedelta

import pytest

from clickstream.analytics import stats
from clickstream.common.times import MINUTE, to_ms
from clickstream.producers.collector.cookieless import Client, Cookieless, network_of
from clickstream.producers.collector.countries import Countries
from clickstream.producers.collector.salts import Salts
from clickstream.producers.collector.sources import Sources
from clickstream.schemas.rules import Rules
from support import ROOT, wait_for
from support.browsers import HIDE, types
from support.collector import metric, post, request, start_collector, stored_events
from support.oracle import FIREFOX
from support.pipeline import drain, read_topic
from support.trackers import KEY, delivered

SOURCES = [
    {"key": KEY, "site": "blog", "cookieless": True, "origins": ["http://*.test:*"]},
    {"key": "key-2", "site": "docs", "cookieless": True},
    {"key": "key-3", "site": "shop"},
]
ADDRESS, OTHER = "203.0.113.77", "198.51.100.66"
DAILY = r"cookieless-\d{4}-\d\d-\d\d-[0-9a-f]{20}"
WATCH_STORAGE = """window.touched = [];
for (const [owner, name] of [[document, "cookie"], [window, "localStorage"], [window, "sessionStorage"],
    [window, "indexedDB"], [window, "caches"], [window, "cookieStore"], [window, "name"]]) {
  const note = () => void touched.push(name);
  Object.defineProperty(owner, name, { get: note, set: note });
}"""


@pytest.fixture
def cookieless(settings):
    # It is about noon there, so that no test meets a change of the salt.
    zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"
    return settings.replace(timezone=zone, collector={"sources": SOURCES, "trusted_proxies": ["127.0.0.1"]})


@pytest.fixture
def collector(spawn, cookieless):
    return start_collector(spawn, cookieless)


def send(collector, body, address=ADDRESS, agent=FIREFOX, key=KEY, path="/v1/events"):
    reply = post(collector, body, f"{path}?key={key}", X_Forwarded_For=address, User_Agent=agent)
    assert reply.status == 200
    return reply.body


def codes(reply):
    return [warning["code"] for warning in reply.get("warnings", [])]


def use_tag(site, collector, key=KEY):
    tag = re.search(r"<script.*</script>", (ROOT / "docs" / "cookieless.md").read_text())[0]
    site.scripts = tag.replace("https://collect.example.com", collector.url).replace("YOUR_KEY", key)


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        ("203.0.113.7", "::ffff:203.0.113.7", "203.0.113.8"),
        ("203.0.113.7:51234", "64:ff9b::203.0.113.7", "64:ff9b::203.0.113.8"),
        ("2001:db8:1:2:a:b:c:d", "[2001:DB8:1:2::9]:443", "2001:db8:1:3:a:b:c:d"),
        ("2001:0:4136:e378:8000:63bf:3fff:fdd2", "192.0.2.45", "2001:0:4136:e378:8000:63bf:3fff:fdd3"),
    ],
)
def test_a_network_has_many_spellings(one, same, other):
    assert network_of(one) == network_of(same) != network_of(other)
    assert [network_of(nobody) for nobody in ("0.0.0.0", "::", "unknown", "", 7, None)] == [None] * 6


def test_a_retry_keeps_its_visitor_over_midnight_or_from_a_new_address(offline):
    settings = offline.replace(timezone="Europe/Berlin", collector={"sources": SOURCES})
    midnight, source = to_ms(datetime(2026, 3, 29), settings.zone), Sources(settings.collector, 1).find(KEY)

    def process(now):
        identify = Cookieless(Salts(settings, lambda: now), Countries(settings.collector), Rules()).identify

        def visitor(event_id, timestamp, address=ADDRESS):
            draft = {"event_id": event_id, "timestamp": timestamp, "is_direct": True}
            assert not list(identify([draft], [source], Client(network_of(address), FIREFOX, True, False), now))
            return draft["anonymous_id"]

        return visitor

    before, after = process(midnight - MINUTE), process(midnight + 59 * MINUTE)
    visitor = before("e1", midnight - MINUTE)
    assert before("e1", midnight - MINUTE, OTHER) == visitor != before("e2", midnight - MINUTE, OTHER)
    assert after("e3", midnight)[-20:] != visitor[-20:]
    assert after("e1", midnight - MINUTE) == visitor


def test_who_is_one_visitor(collector, settings):
    segment = {"type": "track", "event": "segment", "messageId": "segment", "anonymousId": "their-cookie"}
    snowplow = {"data": [{"e": "pv", "p": "web", "eid": "snowplow", "duid": "their-cookie"}]}
    alias = {"type": "alias", "messageId": "alias", "userId": "ann", "previousId": "their-cookie"}
    quiet = [
        send(collector, {"eventId": "first"}),
        send(collector, {"eventId": "forged"}, f"{OTHER}, {ADDRESS}"),
        send(collector, {"eventId": "signed in", "userId": "ann"}),
        send(collector, {"eventId": "passed on", "ip": ADDRESS, "userAgent": FIREFOX}, OTHER, "shop/1"),
        send(
            collector,
            {"data": [{"e": "pv", "p": "web", "eid": "nameless"}]},
            path="/com.snowplowanalytics.snowplow/tp2",
        ),
        send(collector, {"eventId": "address"}, OTHER),
        send(collector, {"eventId": "agent"}, agent=f"{FIREFOX}1"),
        send(collector, {"eventId": "site"}, key="key-2"),
        send(collector, {"eventId": "server", "userId": "ann"}, OTHER, "shop/1"),
        send(collector, {"eventId": "cookie", "anonymousId": "kept"}, key="key-3"),
    ]
    assert quiet == [{"accepted": 1, "rejected": []}] * len(quiet)
    warned = [
        send(collector, {"eventId": "tag", "anonymousId": "their-cookie", "userId": "their-cookie"}),
        send(collector, segment, path="/v1/t"),
        send(collector, alias, path="/v1/a"),
        send(collector, snowplow, path="/com.snowplowanalytics.snowplow/tp2"),
    ]
    assert list(map(codes, warned)) == [["own_anonymous_id"]] * 4
    assert collector.log().count("add data-cookieless") == 1
    assert metric(collector, "unreadable_revenue_total") == 0
    assert codes(send(collector, {"eventId": "unforwarded"}, "")) == ["proxy_address"]
    (refused,) = send(collector, segment, agent="analytics-python/2", path="/v1/t")["rejected"]
    assert "needs the visitor's ip as one address, or a userId that is not its anonymousId" in refused["message"]

    events = {event.event_id: event for event in stored_events(settings)}
    visitor = events["first"].user_id
    assert re.fullmatch(DAILY, visitor)
    assert {name for name, event in events.items() if event.anonymous_id == visitor} == {
        *("first", "forged", "signed in", "passed on", "nameless", "tag", "segment", "alias", "snowplow")
    }
    assert len({events[name].user_id for name in ("first", "address", "agent", "site")}) == 4
    assert {name for name, event in events.items() if event.user_id == "ann"} == {"signed in", "alias", "server"}
    assert (events["server"].anonymous_id, events["cookie"].user_id) == (None, "kept")
    records = read_topic(settings) + read_topic(settings, settings.dead_letter_topic)
    assert not [record for record in records if b"their-cookie" in record.value()]
    assert post(collector, [], f"/v1/events?cookieless=1&key={KEY}", Origin="https://other.example").status == 401


def test_an_id_that_the_script_repeats_holds_for_its_own_day_alone(collector, settings, cookieless):
    then = datetime.now(cookieless.zone) - timedelta(days=5)
    old = f"cookieless-{then.date()}-{'0' * 20}"
    late = {"eventId": "late", "anonymousId": old, "timestamp": then.isoformat()}
    send(collector, [late, {"eventId": "stale", "anonymousId": old}, {"eventId": "plain"}])
    ids = {event.event_id: event.user_id for event in stored_events(settings)}
    assert ids["late"] == old != ids["stale"] == ids["plain"]


def test_a_visitor_counts_once_over_processes_machines_and_an_outage(spawn, cookieless, tmp_path):
    there = cookieless.replace(data_dir=tmp_path / "there", collector={"trusted_proxies": ["127.0.0.0/8"]})
    here, elsewhere = start_collector(spawn, cookieless, "--workers", 2), start_collector(spawn, there)
    for number in range(10):
        send((here, elsewhere)[number % 2], {"eventId": f"e{number}"})
    assert metric(elsewhere, "salts_unshared") == 0
    elsewhere.kill()
    elsewhere.wait()

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = {"kafka": {"bootstrap_servers": f"127.0.0.1:{closed.getsockname()[1]}"}}
        alone = start_collector(spawn, there.replace(**down, collector={"kafka_timeout": "200ms"}))
        reply = send(alone, [{"eventId": "e0"}, {"eventId": "e10"}, {"eventType": [], "ip": ADDRESS}])
        assert (reply["accepted"], metric(alone, "salts_unshared")) == (2, 2)
        assert "other machines may count a visitor again" in alone.log()
        alone.kill()
        alone.wait()
    held = b"".join(file.read_bytes() for file in there.data_dir.rglob("*") if file.is_file())
    assert b"e10" in held

    start_collector(spawn, there)
    wait_for(lambda: len(read_topic(there)) >= 12 and read_topic(there, there.dead_letter_topic))
    drain(cookieless)
    totals = stats(cookieless)["totals"]
    assert (totals["visitors"], totals["sessions"], totals["events"]) == (1, 1, 11)
    for record in read_topic(there) + read_topic(there, there.dead_letter_topic):
        held += record.value() + repr(record.headers()).encode()
    assert ADDRESS.encode() not in held + alone.log().encode()
    assert socket.inet_aton(ADDRESS) not in held


def test_a_proxy_that_is_not_trusted_is_named(spawn, cookieless):
    collector = start_collector(spawn, cookieless.replace(collector={"trusted_proxies": []}))
    assert codes(send(collector, {})) == ["proxy_address"]
    assert "collector.trusted_proxies" in collector.log()
    assert codes(request(collector, "POST", f"/v1/events?key={KEY}", {}).body) == []


def test_the_browser_stores_nothing_and_a_retry_from_elsewhere_counts_once(page, site, collector, cookieless, spawn):
    address, losses = [ADDRESS], [True]

    def through_a_proxy(route):
        headers = route.request.headers | {"x-forwarded-for": address[0], "user-agent": FIREFOX}
        reply = route.fetch(
            url=route.request.url.replace(collector.url, (collector if losses else second).url), headers=headers
        )
        if "purchase" in route.request.post_data and losses and losses.pop():
            address[0] = OTHER  # The phone has left its Wi-Fi, and the answer is lost.
            return route.abort()
        return route.fulfill(response=reply)

    def wait_until_stored(count):
        wait_for(lambda: page.wait_for_timeout(50) or len(stored_events(cookieless)) >= count)

    use_tag(site, collector)
    second = start_collector(spawn, cookieless)  # It has no memory of the first attempt.
    page.route("**/v1/events*", through_a_proxy)
    page.goto(site.url("/?utm_source=letter"))
    wait_until_stored(1)
    page.add_init_script(WATCH_STORAGE)
    # The page makes these calls itself, so that they are in one batch with its view.
    calls = "clickstream.optIn(); clickstream.identify('ann'); clickstream.track('purchase', {revenue: 5})"
    site.scripts += f"<script>onload = () => {{ {calls} }}</script>"
    page.goto(site.url("/cart"))
    wait_until_stored(7)
    page.evaluate("clickstream.reset(); clickstream.optOut(); clickstream.track('unwanted')")
    assert page.evaluate("touched") == []
    assert page.context.storage_state(indexed_db=True) == {"cookies": [], "origins": []}

    drain(cookieless)
    report = stats(cookieless, by="utm_source")
    assert [report["totals"][name] for name in ("visitors", "sessions", "events", "duplicates")] == [1, 1, 4, 3]
    assert [(row["value"], row["revenue"]) for row in report["breakdown"]] == [("letter", 5)]


def test_a_tag_and_a_source_that_disagree_say_so(page, site, collector, settings):
    warnings = []
    page.on("console", lambda message: warnings.append(message.text))

    def wait_for_warning(words):
        wait_for(lambda: page.wait_for_timeout(50) or any(words in each for each in warnings), 30)

    page.goto(site.url("/with-cookie"))
    wait_for_warning("add data-cookieless to the tag")
    use_tag(site, collector)
    page.goto(site.url("/left-at-once"))
    page.evaluate(HIDE)
    events = delivered(settings, 2)
    assert types(events) == ["page_view"] * 2
    assert re.fullmatch(DAILY, *{event.user_id for event in events})

    use_tag(site, collector, "key-3")
    page.goto(site.url("/nobody"))
    wait_for_warning("an event has a fault: The tag has data-cookieless, but its key's source lacks cookieless = true")
    (letter,) = read_topic(settings, settings.dead_letter_topic)
    assert b"/nobody" in letter.value()
    assert "not_cookieless" in collector.log()
