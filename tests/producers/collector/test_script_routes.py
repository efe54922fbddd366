"""Our script's page views in single-page apps: React Router, Vue Router, and routers written by hand."""

from pathlib import Path

import pytest

from clickstream.schemas.dimensions import pages, urls
from clickstream.schemas.dimensions.sources import click_ids
from support.browsers import HIDE, settle, types
from support.collector import stored_events
from support.trackers import bundle, delivered

APP = '<script type="module" src="/module.js"></script>'
TAGS = "utm_source=letter&utm_campaign=green+tea&gclid=7"
ROUTERS = {"react.jsx": ["history", "hash", "data"], "vue.js": ["history", "hash", "early"]}


@pytest.fixture(params=ROUTERS)
def roots(request, site):
    """Where the app's routes start, for each way of setting its router up."""
    site.module = bundle((Path(__file__).parent / "apps" / request.param).read_text())
    site.scripts += APP
    return [site.url("/#" if kind == "hash" else "", f"{kind}.{kind}.test") for kind in ROUTERS[request.param]]


def tab(page, url, **options):
    opened = page.context.new_page()
    opened.goto(url, **options)
    return opened


def shows(page, heading):
    page.wait_for_selector(f"h1:text-is('{heading}')")


def views(events, root=""):
    return [event for event in events if event.event_type == "page_view" and event.url.startswith(root)]


def test_each_route_is_one_view_with_its_own_title(page, roots, settings):
    tabs = [tab(page, root.removesuffix("#")) for root in roots]
    steps = {"cart": "Cart", "slow": "Slow", "account": "Login", "plain": "Plain", "orders": "Login"}
    for link, heading in [*steps.items(), ("cart", "Cart"), ("old", "Login")]:
        for each in tabs:
            each.click(f"#{link}")
        for each in tabs:
            shows(each, heading)
    for each in tabs:
        settle(each)

    events = delivered(settings, 1)
    paths = ["/", "/cart", "/slow", "/login", "/plain", "/login?next=/orders", "/cart", "/login"]
    for root in roots:
        found = views(events, root.removesuffix("#"))
        assert [view.url.removeprefix(root).removeprefix(root[:-1]) or "/" for view in found] == paths, root
        assert [view.title for view in found] == ["Home", "Cart", "Slow", "Login", "Login", "Login", "Cart", "Login"]
        assert [view.referrer for view in found[2:]] == [view.url for view in found[1:-1]]


@pytest.mark.parametrize("is_late", [False, True], ids=["script first", "app first"])
def test_a_landing_that_redirects_is_one_view_with_its_campaign(page, site, roots, settings, is_late):
    tag, site.scripts = site.scripts, APP if is_late else site.scripts
    tabs = [
        tab(page, f"{root}{path}?{TAGS}&secret=1", referer="http://blog.test/")
        for root in roots
        for path in ("/account", "/orders", "/old")
    ]
    for each in tabs:
        shows(each, "Login")
        if is_late:
            each.evaluate("tag => document.body.append(document.createRange().createContextualFragment(tag))", tag)
            each.wait_for_function("window.clickstream")
    for each in tabs:
        settle(each)

    found = views(delivered(settings, len(tabs)))
    assert len(found) == len(tabs)
    for view in found:
        assert pages.page(view.url) in ("/login", "/#/login")
        assert (view.title, view.referrer) == ("Login", "http://blog.test/"), view.url
        assert dict(urls.tags(urls.tag_query(view.url))) == {
            "utm_source": "letter",
            "utm_campaign": "green tea",
            "gclid": "",
        }
        assert "secret" not in view.url


def test_a_redirect_keeps_every_click_id_that_names_a_channel(page, site, settings):
    query = "&".join(f"{name}=1" for name in [*click_ids(), "ScCid"])
    site.scripts += "<script>onload = () => history.replaceState({}, '', '/a')</script>"
    page.goto(site.url(f"/?{query}&page=2"))

    assert [view.url for view in delivered(settings, 1)] == [site.url(f"/a?{query}")]


def test_a_view_waits_for_its_title_and_nothing_overtakes_it(page, site, settings):
    page.goto(site.url())
    page.evaluate("""() => { next.onclick = () => {
        history.pushState({}, "", "/next"); clickstream.track("loading");
        setTimeout(() => document.title = "Next", 1500); return false } }""")
    page.dblclick("#next")
    page.click("[name=buy]")
    settle(page)

    events = stored_events(settings)
    assert types(events) == ["page_view", "click", "page_view", "loading", "click", "loading", "click"]
    assert [view.title for view in views(events)] == ["Tea", "Next"]


def test_a_visitor_who_moves_on_at_once_loses_no_view(page, site, settings):
    page.add_init_script("window.setTimeout = () => 1")  # No time passes.
    page.goto(site.url())
    page.evaluate("""next.href = "#!/a"; next.click(); search.onclick = () => history.replaceState({}, "", "/b");
        search.click()""")
    page.keyboard.press("j")
    page.evaluate("history.pushState({}, '', '/c')")
    page.go_back()
    page.evaluate(HIDE)
    settle(page)
    page.evaluate("history.pushState({}, '', '/d')")
    page.goto("about:blank")

    events = delivered(settings, 8)
    assert types(events) == ["page_view", "click", "page_view", "click", *["page_view"] * 4]
    assert [view.url for view in views(events)] == list(map(site.url, ["/", "/#!/a", "/b", "/c", "/b", "/d"]))


def test_what_is_a_redirect_on_a_page_that_nobody_touches(page, site, settings):
    cases = {
        "location.replace('#!/a')": ["/?utm_source=x#!/a"],
        "location.hash = '/a'": ["/?utm_source=x#/a"],
        "history.replaceState({}, '', '/')": ["/?utm_source=x"],
        "history.pushState({}, '', '/a?next=/?utm_source=x')": ["/a?next=%2F%3Futm_source%3Dx&utm_source=x"],
        "setTimeout(() => history.replaceState({}, '', '/a'), 600)": ["/a?utm_source=x"],
        # In steps, as the script counts time, so that a stall of the machine does not shorten the wait.
        "(step = n => n ? setTimeout(step, 100, n - 1) : history.pushState({}, '', '/a'))(9)": ["/?utm_source=x", "/a"],
        # A slow phone starts its app.
        "for (const end = Date.now() + 1200; Date.now() < end; ); history.pushState({}, '', '/a')": ["/a?utm_source=x"],
    }
    tag = site.scripts
    for number, code in enumerate(cases):
        site.scripts = f"{tag}<script>onload = () => {{ {code} }}</script>"
        tab(page, site.url("/?utm_source=x", f"{number}.test"))

    events = delivered(settings, sum(map(len, cases.values())))
    for number, (code, paths) in enumerate(cases.items()):
        root = site.url("", f"{number}.test")
        assert [view.url.removeprefix(root) for view in views(events, root)] == paths, code


def test_an_app_that_is_slow_to_download_still_redirects_at_once(page, site, settings):
    downloads = []
    page.route("**/module.js", lambda route: downloads.append(route))
    site.scripts += APP
    page.goto(site.url("/?utm_source=x"), wait_until="commit")
    page.wait_for_function("window.clickstream && performance.now() > 2000")
    downloads[0].fulfill(content_type="text/javascript", body="history.pushState({}, '', '/a'); document.title = 'A'")
    settle(page)

    assert [(view.url, view.title) for view in delivered(settings, 1)] == [(site.url("/a?utm_source=x"), "A")]


def test_a_held_view_is_left_to_its_tab_unless_that_has_crashed(page, site, settings):
    page.add_init_script("window.setTimeout = () => 1; window.addEventListener = () => {}")  # It will never send.
    page.goto(site.url("/crashed"))
    other = tab(page, site.url("/beside"))
    assert [view.url for view in delivered(settings, 1)] == [site.url("/beside")]
    other.add_init_script("const now = Date.now; Date.now = () => now() + 61000")
    other.goto(site.url("/later"))

    events = delivered(settings, 3)
    assert {view.url for view in events} == set(map(site.url, ["/crashed", "/beside", "/later"]))
    assert not any(view.properties for view in events)
