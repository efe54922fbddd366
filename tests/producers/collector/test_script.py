"""Our script in headless Chromium: what it sends, and when."""

import gzip
import re
import time
from decimal import Decimal
from urllib.request import urlopen

from support import wait_for
from support.browsers import HIDE, settle, types
from support.collector import stored_events
from support.trackers import KEY, delivered, snippet, start_keyed_collector


def is_post(request):
    return request.method == "POST"


def stop_timers(page):
    page.add_init_script("window.setTimeout = () => 1")


def test_the_script_is_under_5_kb_gzipped(spawn, settings):
    with urlopen(f"{start_keyed_collector(spawn, settings).url}/clickstream.js") as reply:
        script = reply.read()
    assert b"window.clickstream" in script
    assert len(gzip.compress(script)) < 5000


def test_views_and_own_events_arrive_with_their_fields(page, site, collector, settings):
    started = time.time()
    page.goto(site.url("/tea?utm_source=letter"), referer="http://blog.test/")
    page.evaluate(snippet("Your own events", collector.url))
    page.reload()
    page.evaluate("clickstream.reset(); clickstream.track('signed_out')")

    events = delivered(settings, 5)
    named = {event.event_type: event for event in reversed(events)}
    view, identify, purchase, after = (named[name] for name in ("page_view", "identify", "purchase", "signed_out"))
    assert (view.url, view.referrer, view.title) == (site.url("/tea?utm_source=letter"), "http://blog.test/", "Tea")
    assert (view.site, view.source, view.user_agent) == ("shop", "storefront", page.evaluate("navigator.userAgent"))
    assert started < view.timestamp.timestamp() < time.time()
    assert [event.user_id for event in events if event.event_type == "page_view"] == [view.anonymous_id, "user-42"]
    assert (identify.user_id, identify.anonymous_id) == ("user-42", view.anonymous_id)
    assert identify.properties == {"plan": "pro"}
    assert (purchase.revenue, purchase.currency, purchase.properties["sku"]) == (Decimal("19.99"), "EUR", "tea-1")
    assert after.user_id == after.anonymous_id != view.anonymous_id


def test_routes_are_page_views_and_anchors_are_not(page, site, settings):
    site.scripts *= 2  # A tag that is pasted twice must not count twice.
    page.goto(site.url())
    for step in (
        "history.pushState({}, '', '/cart'); document.title = 'Cart'",
        "history.replaceState({}, '', '/cart?sort=price')",
        "location.hash = 'reviews'",
        "location.hash = '/pay'",
        "history.replaceState({}, '', '/thanks')",
        "await new Promise(done => { onpopstate = done; history.go(-3) })",
    ):
        page.keyboard.press("Enter")  # With no action of the visitor's between them, these would be redirects.
        page.evaluate(f"async () => {{ {step}; await new Promise(done => setTimeout(done, 5)) }}")
    settle(page)

    views = delivered(settings, 5)
    assert [view.url for view in views] == list(map(site.url, ["/", "/cart", "/cart?sort=price#/pay", "/thanks", "/"]))
    assert (views[1].title, views[1].referrer) == ("Cart", site.url())


def test_clicks_are_sent_and_nothing_typed_is(page, site, settings):
    bodies = []
    page.on("request", lambda request: bodies.append(request.post_data or ""))
    page.goto(site.url())
    page.evaluate("document.forms[0].oninput = () => search.textContent = email.value")
    for field in ("#email", "[type=password]", "textarea", "[contenteditable]"):
        page.fill(field, "hunter2")
    for target in ("#email", "[contenteditable]", "#search", "p", "[name=buy]", "span"):
        page.click(target)
    settle(page)
    page.click("b")

    clicks = [event for event in delivered(settings, 7) if event.event_type == "click"]
    assert [click.element for click in clicks] == ["form", "search", "buy", "banner", "next"]
    assert clicks[-1].properties == {"href": "/next"}
    assert "banner" in "".join(bodies)
    assert "hunter2" not in "".join(bodies)


def test_subdomains_share_a_visitor_unless_told_otherwise(page, site, settings):
    def visit(*hosts):
        for host in hosts:
            page.goto(site.url(host=host))

    visit("www.shop.test", "pay.eu.shop.test", "shop.test", "other.test", "127.0.0.1", "127.0.0.1")
    site.scripts = site.scripts.replace("data-key", 'data-domain="a.blogs.test" data-key')
    visit("a.blogs.test", "www.a.blogs.test", "b.blogs.test")

    visitors = [event.anonymous_id for event in delivered(settings, 9)]
    assert [visitors.index(visitor) for visitor in visitors] == [0, 0, 0, 3, 4, 4, 6, 6, 8]


def test_nothing_is_stored_or_sent_before_consent(page, site, settings):
    site.scripts = site.scripts.replace("data-key", 'data-consent="wait" data-key')
    page.goto(site.url("/left"))
    page.evaluate(HIDE)
    page.goto(site.url("/agreed"))
    page.evaluate("clickstream.identify('user-42')")
    assert page.context.storage_state() == {"cookies": [], "origins": []}
    page.evaluate("clickstream.optIn()")
    page.goto(site.url("/later"))
    settle(page)

    events = delivered(settings, 3)
    assert [event.url for event in events] == list(map(site.url, ["/agreed", "/agreed", "/later"]))
    assert len({event.anonymous_id for event in events}) == 1


def test_opting_out_drops_unsent_events_and_lasts(page, site, settings):
    page.goto(site.url("/before"))
    settle(page)
    page.evaluate("clickstream.track('unsent'); clickstream.optOut(); clickstream.identify('user-42')")
    assert page.evaluate("localStorage.length") == 0
    assert page.evaluate("decodeURIComponent(document.cookie)") == 'clickstream={"consent":false}'
    page.goto(site.url("/refused", "pay.shop.test"))
    page.click("[name=buy]")
    page.goto(site.url("/again"))
    page.evaluate("clickstream.optIn()")
    settle(page)

    before, again = delivered(settings, 2)
    assert (before.url, again.url) == (site.url("/before"), site.url("/again"))
    assert before.user_id != again.user_id


def test_events_outlast_a_reload_and_an_offline_spell(page, site, settings):
    page.add_init_script("if (location.search) window.fetch = () => Promise.reject()")
    page.goto(site.url("/?unreachable"))
    page.reload()
    assert stored_events(settings) == []
    page.goto(site.url())
    settle(page)
    page.context.set_offline(True)
    with page.expect_event("requestfailed"):
        page.evaluate("clickstream.track('offline')")
    page.context.set_offline(False)

    assert types(delivered(settings, 4)) == ["page_view"] * 3 + ["offline"]


def test_hiding_or_leaving_the_page_sends_at_once(page, site, settings):
    stop_timers(page)
    page.goto(site.url())
    page.evaluate(HIDE)
    settle(page)
    page.evaluate("delete document.hidden; clickstream.track('on_a_phone'); dispatchEvent(new Event('pagehide'))")
    settle(page)
    # The page is busy for longer than Chromium waits for its pagehide.
    site.scripts += "<script>onpagehide = () => { for (const end = Date.now() + 1500; Date.now() < end; ); }</script>"
    page.goto(site.url("/busy"))
    page.evaluate("clickstream.track('leaving')")
    site.scripts = ""
    page.goto(site.url(host="other.test"))

    assert types(delivered(settings, 4)) == ["page_view", "on_a_phone", "page_view", "leaving"]


def test_a_backlog_is_capped_and_leaves_in_order_in_batches_that_fit_keepalive(page, site, settings):
    page.goto(site.url())
    settle(page)
    sizes = []
    page.on("request", lambda request: is_post(request) and sizes.append(len(request.post_data_buffer)))
    page.evaluate("""for (let n = 0; n < 520; n++) clickstream.track("step", {n, text: "茶".repeat(100)});
        clickstream.track("huge", {text: "x".repeat(70000)}); clickstream.track("no JSON", {window})""")
    settle(page)

    assert [event.properties["n"] for event in delivered(settings, 501)[1:]] == list(range(20, 520))
    assert len(sizes) < 20
    assert max(sizes) < 32 * 1024


def test_a_busy_collector_is_asked_again_and_a_wrong_key_is_not(page, site, settings):
    headers = {"Retry-After": "77", "Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "*"}
    warnings = []
    page.on("console", lambda message: message.type == "warning" and warnings.append(message.text))
    page.route("**/v1/events*", lambda route: route.fulfill(status=503, headers=headers), times=1)
    page.add_init_script("""const wait = setTimeout;
        window.setTimeout = (action, ms) => { if (ms >= 77000) window.obeyed = true; return wait(action) }""")
    page.goto(site.url())
    settle(page)
    assert page.evaluate("window.obeyed")

    site.scripts = site.scripts.replace(KEY, "wrong")
    with page.expect_response(lambda reply: reply.status == 401):
        page.goto(site.url("/refused"))
    settle(page)
    wait_for(lambda: page.evaluate("1") and len(warnings) > 1)
    assert warnings == [
        "clickstream: events must wait: status 503",
        "clickstream: events were refused: The write key wr… is unknown.",
    ]
    assert [event.url for event in stored_events(settings)] == [site.url()]


def test_it_works_where_cookies_and_storage_are_blocked(page, site, settings):
    page.add_init_script("""const blocked = () => { throw new DOMException("", "SecurityError") };
        Object.defineProperty(window, "localStorage", {get: blocked});
        Object.defineProperty(document, "cookie", {get: blocked, set: blocked})""")
    page.goto(site.url())
    page.click("[name=buy]")

    view, click = delivered(settings, 2)
    assert (view.user_id, click.element) == (click.user_id, "buy")


def test_it_posts_beside_itself_under_any_prefix(page, site, collector, settings):
    def proxy(route):
        route.fulfill(response=route.fetch(url=re.sub(r"^.*/stats(/eu)?", collector.url, route.request.url)))

    posts, tag = [], site.scripts
    page.on("request", lambda request: is_post(request) and posts.append(request.url))
    page.route("**/stats/**", proxy)
    page.goto(site.url())
    settle(page)
    for path in ("/stats/clickstream.js", "/stats/eu/clickstream.js?v=2"):
        site.scripts = tag.replace(f"{collector.url}/clickstream.js", path)
        page.goto(site.url("/deep/page"))
        settle(page)

    assert posts == [f"{root}/v1/events?key={KEY}" for root in (collector.url, *map(site.url, ["/stats", "/stats/eu"]))]
    assert types(delivered(settings, 3)) == ["page_view"] * 3
