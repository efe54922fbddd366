"""The pages in headless Chromium, whose own time zone is not that of the numbers."""

import json
import re
import socket
import threading
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from clickstream.admin import work_app
from clickstream.admin.groups import delete_group
from clickstream.analytics.dashboard import pipeline
from clickstream.common.times import DAY, now_ms
from clickstream.consumers import App
from clickstream.consumers.store import Store
from clickstream.consumers.store.groups import begin_group
from support.collector import post
from support.cookieless import count_and_archive, two_sites
from support.dashboard import downloaded, figure, panel
from support.forwarding import drain_names, make_topic, names_source
from support.pipeline import drain, send_raw
from support.plans import planned


def test_an_aggregate_shows_its_users_and_percentiles(shop, page):
    app = App()
    app.aggregate("page_view", name="loads", every="minute", users=True, percentiles=[50])(
        lambda event: [(event.url, 0.004 if event.country == "DE" else 70)]
    )
    work_app(app, shop.settings, threading.Event(), drain=True)
    try:
        page.goto(f"{shop.url}/?site=tea")
        head, first, *_ = (panel(page, "Aggregates").get_by_role("row").nth(n).locator("th, td") for n in (0, 1))
        expect(head).to_have_text(["Loads", "Events", "Users", "Sum", "Min", "p50", "Max"])
        expect(first).to_have_text(["/", "3", "2–3", "70", "0.004", "0.004", "70"])
        hour = f"from={shop.day}T12:00&to={shop.day}T12:15"
        minutes = shop.get(f"/api/breakdown?site=tea&by=loads&every=minute&{hour}").body["breakdown_series"]
        assert [(row["start"][11:16], row["users"]) for row in minutes] == [("12:00", 1), ("12:10", 1)]
    finally:
        delete_group(shop.settings, "loads", lambda _: True)


def test_clicks_in_the_shop_show_without_a_reload(shop, page):
    page.goto(f"{shop.url}/?site=default")
    expect(figure(page, "Revenue")).to_have_text("$0")
    store = page.context.new_page()
    store.goto(f"{shop.url}/shop")
    store.get_by_role("button", name="Add to cart").first.click()
    store.get_by_role("link", name="Cart (1)").click()
    store.get_by_role("button", name="pay").click()
    page.bring_to_front()
    expect(figure(page, "Revenue")).to_have_text("$14")
    expect(panel(page, "Pages")).to_contain_text("/shop#/cart")
    expect(panel(page, "Sources").get_by_role("row", name="Direct")).to_contain_text("$14")


def test_the_url_holds_the_state_and_back_restores_it(shop, page):
    page.goto(shop.url)
    page.get_by_label("Site").select_option("tea")
    panel(page, "Pages").get_by_role("link", name="Exits").click()
    expect(panel(page, "Pages")).to_contain_text("Exit page")
    panel(page, "Countries").get_by_role("link", name="Japan").click()
    expect(figure(page, "Users")).to_have_text("1")
    assert urlsplit(page.url).query == "site=tea&view=explore&filter=country%3DJP"
    page.reload()
    page.get_by_role("link", name="country is Japan").click()
    expect(figure(page, "Users")).to_have_text("3")
    page.go_back()
    expect(figure(page, "Users")).to_have_text("1")
    page.go_back()
    expect(panel(page, "Pages")).to_contain_text("Exit page")
    expect(page.get_by_label("Site")).to_have_value("tea")


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab does not reach {target}")


def test_the_keyboard_reads_the_chart_in_the_numbers_time_and_builds_a_funnel(shop, page):
    page.goto(f"{shop.url}/?site=tea&period=custom&from={shop.day}&through={shop.day}")
    tab_to(page, events := page.get_by_role("link", name="Page views"))
    page.keyboard.press("Enter")
    with page.expect_response("**/api/overview*"):  # A refresh must not take the focus away.
        expect(events).to_have_attribute("aria-current", "true")
    expect(events).to_be_focused()
    tab_to(page, page.locator("line-chart"))
    for key in ["Home", *["ArrowRight"] * 12]:
        page.keyboard.press(key)
    expect(page.locator(".tip .now")).to_have_text(re.compile(rf"{shop.day:%b} {shop.day.day}\D+12:00\s*3$"))

    page.goto(f"{shop.url}/?site=tea&view=explore&tool=funnel")
    tab_to(page, page.get_by_label("Next step"))
    for step in ("/", "purchase"):
        page.keyboard.type(f"{step}\n")
    expect(page.locator(".funnel li p")).to_have_text(["/3 · 100%", "purchase1 · 33%"])


def test_hostile_text_stays_text_and_every_view_fits_a_phone(shop, page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    text, start = shop.hostile, shop.hostile[:28]
    for query, where, shown in [
        ({"site": text}, ".ranking", start),
        ({"view": "explore", "by": "title", "filter": f"site={text}"}, ".ranking", start),
        ({"view": "explore", "tool": "funnel", "step": text, "by": "site"}, ".funnel", start),
        ({"view": "explore", "tool": "retention", "site": text}, ".cohorts", "Day 3"),
        ({"view": "explore", "tool": "journey", "user": text}, ".session", start),
        ({"view": "pipeline", "search": "onerror"}, ".entry", "javascript:alert(1)"),
    ]:
        page.goto(f"{shop.url}/?{urlencode(query)}")
        expect(page.locator(where, has_text=shown).first).to_be_visible()
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        assert page.locator("main img, main a:not([href^='?'])").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0, query
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_a_panel_says_what_is_down_and_recovers_to_the_snippet(offline, serve, page):
    (obstacle := offline.data_dir / "store.db").mkdir(parents=True)
    page.goto(serve(offline.replace(dashboard={"collector_url": "https://collect.example/"})).url)
    expect(panel(page, "Overview")).to_contain_text("store.db is not available")
    obstacle.rmdir()
    expect(page.locator(".snippet code")).to_have_text(
        '<script defer src="https://collect.example/clickstream.js"></script>'
    )
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_a_refused_request_is_in_the_pipeline_view_as_text(shop, page):
    assert post(shop.collector, b"{", Origin=shop.hostile).status == 400
    page.goto(f"{shop.url}/?view=pipeline")
    expect(panel(page, "Refused requests")).to_contain_text(re.compile("unreadable.*not JSON.*<img src=x.*1 request"))
    head, refusal = downloaded(panel(page, "Refused requests"))
    assert {("code", "unreadable"), ("requests", "1")} <= set(zip(head, refusal, strict=True))


def test_violations_of_the_plan_are_in_the_pipeline_view_as_text(settings, serve, page):
    settings, wrong = planned(settings), {"eventType": "purchase", "version": "<img src=x>", "timestamp": now_ms()}
    send_raw(settings, [json.dumps(wrong), json.dumps(wrong), json.dumps(wrong | {"timestamp": now_ms() - 2 * DAY})])
    drain(settings)
    page.goto(f"{serve(settings).url}/?view=pipeline")
    cells = panel(page, "Tracking plan").locator("tbody :is(th, td)")
    expect(cells).to_contain_text(["purchase", "price: is missing", "<img src=x>", re.compile("^2$")])
    head, violation = downloaded(panel(page, "Tracking plan"))
    assert {("version", "<img src=x>"), ("events", "2")} <= set(zip(head, violation, strict=True))


def test_live_says_why_its_numbers_stand_still_and_gives_no_count_of_recent_events(settings, serve, page, monkeypatch):
    monkeypatch.setattr(pipeline, "_BEHIND", 0)
    click = json.dumps({"page": "/", "timestamp": 1_767_268_800_000}).encode()
    send_raw(settings, [click])
    drain(settings)
    page.goto(serve(settings).url)
    expect(page.locator(".pulse")).to_have_text("0 events in the last 5 minutes")
    send_raw(settings, [click] * 3)
    expect(page.locator(".banner")).to_contain_text("No worker is counting. 3 event(s) in Kafka")
    expect(page.locator(".pulse")).to_have_count(0)
    drain(settings)
    expect(page.locator(".banner")).to_have_count(0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        page.goto(serve(settings.replace(kafka={"bootstrap_servers": f"127.0.0.1:{closed.getsockname()[1]}"})).url)
        expect(page.locator(".banner")).to_contain_text("Kafka is not available")
        expect(page.locator(".pulse")).to_have_count(0)


def test_the_pipeline_view_has_groups_of_other_topics_and_their_dead_letters(settings, serve, page):
    other = make_topic(settings, source := names_source(settings))
    send_raw(other, [b""])
    drain_names(settings, source)
    send_raw(other, [b"ann"] * 3)
    with Store(settings) as store, store.transaction() as connection:
        begin_group(connection, settings.group("far"), "bridge", "{}", source._replace(cluster="127.0.0.1:1"))
    page.goto(f"{serve(settings).url}/?view=pipeline")
    expect(page.locator("tr", has_text="No worker").locator("td").nth(1)).to_have_text("3")
    expect(page.locator("tr", has_text="Its cluster cannot be asked").locator("td")).to_have_text(["–"] * 3)
    expect(page.get_by_text("it is empty", exact=True)).to_be_visible()


def test_the_snippets_follow_the_sources(offline, serve, page):
    sources = [{"key": "k1", "site": "blog", "cookieless": True}, {"key": "k2", "site": "shop"}]
    page.goto(serve(offline.replace(collector={"sources": sources})).url)
    tags = [re.compile(f'data-key="YOUR_KEY"{rest}></script>$') for rest in (" data-cookieless", "")]
    expect(page.locator(".snippet code")).to_have_text(tags)
    expect(page.locator(".welcome .key")).to_have_text(["For blog", "For shop"])


def test_a_figure_that_cannot_span_days_says_so_once_and_in_its_card(settings, serve, page):
    count_and_archive(settings, two_sites())
    url = serve(settings.replace(dashboard={"query_timeout": "2m"})).url
    for query, name in [
        ("view=live", "Overview"),
        ("view=explore", "Users"),
        ("view=explore&tool=retention", "Retention"),
        ("view=explore&tool=funnel&step=page_view&step=purchase", "Funnel"),
        ("view=explore&tool=journey&user=ann", "Journey"),
    ]:
        page.goto(f"{url}/?period=7d&site=blog&{query}")
        expect(page.locator(f"section[aria-label={name}] .caveat")).to_contain_text("ookieless")
        expect(page.locator("p", has_text=re.compile("ookieless (visitor|id)"))).to_have_count(1)
    page.goto(f"{url}/?period=7d&site=shop")
    expect(page.locator(".tile b").first).to_have_text("2")
    expect(page.locator(".caveat")).to_have_count(0)


def test_slow_panels_say_so_and_leave_the_browser_connections_for_the_others(offline, stuck, serve, page):
    url = serve(offline.replace(dashboard={"query_timeout": "2m"})).url
    tabs = [page.context.new_page() for _ in range(6)]
    for number, tab in enumerate(tabs):
        tab.goto(f"{url}/?view=explore&tool=journey&user={number}")
    expect(panel(tabs[0], "Journey")).to_contain_text(re.compile(r"Still working… \d+ s"))
    expect(panel(tabs[-1], "Journey")).to_contain_text("Waiting for other queries")
    page.goto(f"{url}/?view=explore&tool=retention")
    expect(panel(page, "Retention")).to_contain_text("Nobody came")
    stuck.release()
    expect(panel(tabs[-1], "Journey")).to_contain_text("no events of this user")
    expect(tabs[-1].get_by_role("progressbar")).to_have_count(0)
