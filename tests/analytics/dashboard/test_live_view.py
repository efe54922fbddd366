"""The Live view and the frame around it, on numbers that are worked out by hand. None of this needs Kafka."""

import re
from datetime import UTC, datetime
from itertools import pairwise

import duckdb
import pytest
from playwright.sync_api import expect

from clickstream.analytics.dashboard import explore, live, pipeline
from clickstream.common import Settings
from clickstream.common.text import ESCAPED_START
from clickstream.common.times import DAY, MINUTE, to_ms
from clickstream.consumers.metrics.projection import MetricsProjection
from clickstream.consumers.store import Store
from support import wait_for
from support.archive import batch, write_archive
from support.dashboard import downloaded, figure, flaws_on_a_phone, panel, serving

NOW = datetime(2026, 6, 12, 10, 10, 30, tzinfo=UTC)
TYPES = ["=1+1", "+a", "-a", "@a", "'a", "＝a", "＠a", 'a,"b"', "a=b", "é"]


def events():
    def event(site, user, minutes_ago, **fields):
        return {"site": site, "user_id": user, "timestamp": to_ms(NOW, UTC) - minutes_ago * MINUTE} | fields

    def tea(user, minutes_ago, **fields):
        return event("tea", user, minutes_ago, url="https://tea.example/", **fields)

    return [
        # Seven people, of whom three also came two days ago. One came by a search, and only she bought.
        *(tea(user, 2 * DAY // MINUTE) for user in ("ann", "bob", "cy")),
        tea("di", 300, referrer="https://www.google.com/"),
        tea("di", 295, event_type="purchase", revenue=12_345_600),
        # At 09:20 and 09:50, and so one is in the last 30 minutes, and both are in its whole hours.
        tea("ed", 50),
        tea("flo", 20),
        # Here now are Ann in three minutes, Bob, Cy, and Gus who signs in.
        *(tea("ann", minutes) for minutes in (3, 2, 0)),
        *(tea(user, 1) for user in ("bob", "cy")),
        tea("browser", 4, anonymous_id="browser"),
        tea("gus", 1, anonymous_id="browser"),
        *(event("pages", "pat", 10, url=f"/{number:03}") for number in range(140)),
        *(event("odd", "oz", 10, event_type=kind, revenue=9_999_900) for kind in TYPES),
        *(event("old", "oz", days * DAY // MINUTE, url="/") for days in (900, 400, 1)),
    ]


@pytest.fixture(scope="module")
def url(tmp_path_factory, no_kafka):
    settings = Settings(data_dir=tmp_path_factory.mktemp("live")).replace(kafka=no_kafka)
    numbered = [event | {"event_id": str(number)} for number, event in enumerate(events())]
    write_archive(settings, numbered)
    with Store(settings) as store:
        MetricsProjection(settings, store).apply(*batch({}, numbered))
    with pytest.MonkeyPatch.context() as patch:
        for module in (live, explore):
            patch.setattr(module, "now_ms", lambda: to_ms(NOW, UTC))
        patch.setattr(pipeline.Pipeline, "_problem", lambda _: None)
        with serving(settings.replace(dashboard={"query_timeout": "2m"})) as server:
            yield server.url


@pytest.fixture
def page(page):
    page.clock.set_fixed_time(NOW)
    return page


def cells(card, row):
    return card.locator("tr").nth(row).locator("th, td")


def expect_people(page, *names):
    listed = panel(page, "People").locator("tbody th")
    expect(listed).to_have_count(len(names))
    assert sorted(listed.all_inner_texts()) == list(names)
    page.go_back()


def test_counts_say_what_they_cover_and_lead_to_the_same_people(url, page):
    page.goto(f"{url}/?site=tea")
    expect(page.locator(".pulse > *")).to_have_text(["4 people here now", "7 events in the last 5 minutes"])
    page.get_by_role("link", name="4 people here now").click()
    expect(page.get_by_label("Period").locator(":checked")).to_have_text("Jun 12, 10:06 – 10:11")
    expect_people(page, "ann", "bob", "cy", "gus")

    expect(page.locator(".tile").first).to_have_text(re.compile(r"Visitors\s*10\s*days added up"))
    page.get_by_role("link", name="Count each person once").click()
    expect(figure(page, "Users")).to_have_text("7")
    page.go_back()

    page.get_by_label("Period").select_option("30m")
    sources = panel(page, "Sources")
    expect(figure(page, "Sessions")).to_have_text("5")
    expect(page.locator(".tile").first).to_contain_text("of the whole day")
    expect(page.locator(".grid .range")).to_have_text(["Whole hours: Jun 12, 09:00 – 11:00"] * 6)
    expect(page.locator(".grid .notes p")).to_have_count(0)
    sources.get_by_role("link", name="6", exact=True).click()
    expect_people(page, "ann", "bob", "cy", "ed", "flo", "gus")


def test_tables_follow_the_tile_and_a_rounded_figure_gives_the_exact_one(url, page):
    page.goto(f"{url}/?site=tea")
    sources, tip = panel(page, "Sources"), page.get_by_role("tooltip")
    expect(cells(sources, 1)).to_have_text(["Direct", "9", "78%", "–"])
    page.locator(".tile", has_text="Duration").click()
    expect(cells(sources, 2)).to_have_text(["Organic Search", "1", "5m 0s", "$1.23K"])
    page.locator(".tile", has_text="Page views").click()
    expect(cells(sources, 1)).to_have_text(["Direct", "12", "9", "–"])
    page.locator(".tile", has_text="Revenue").click()
    expect(cells(sources, 0)).to_have_text(["Channel", "Revenue", "Sessions", "Bounce"])
    expect(cells(sources, 1)).to_have_text(["Organic Search", "$1.23K", "1", "0%"])
    expect(tip).to_have_text("$1,234.56")
    page.locator("h1").hover()
    expect(tip).to_be_hidden()
    sources.get_by_role("link", name="Organic Search").focus()
    page.keyboard.press("Tab")
    expect(tip).to_have_text("$1,234.56")
    page.locator("line-chart").focus()
    expect(tip).to_be_hidden()
    for _ in range(6):
        page.keyboard.press("ArrowLeft")
    expect(page.locator(".tip .now b")).to_have_text("$1,234.56")
    head, first, _ = downloaded(sources)
    assert (head[0], first[0], first[head.index("revenue")]) == ("channel", "Organic Search", "1234.56")
    head, *hours = downloaded(panel(page, "Overview"))
    assert [row[0] for row in hours if row[head.index("revenue")] == "1234.56"] == ["2026-06-12T05:00:00+00:00"]


def test_a_table_grows_to_its_last_row_and_its_download_has_them_all_as_text(url, page):
    page.goto(f"{url}/?site=pages")
    pages = panel(page, "Pages")
    assert [row[0] for row in downloaded(pages)] == ["page", *(f"/{number:03}" for number in range(140))]
    for shown in (8, 32, 128):
        expect(pages.locator("tbody tr")).to_have_count(shown)
        pages.get_by_role("link", name="Show more").click()
    expect(pages.locator("tbody tr")).to_have_count(140)
    expect(pages.locator(".more")).to_have_text(["Show fewer"])

    page.goto(f"{url}/?site=odd")
    _, *rows = downloaded(panel(page, "Events"))
    as_exported = duckdb.execute("SELECT regexp_replace(unnest(?), ?, '''\\0')", [TYPES, ESCAPED_START]).fetchall()
    assert {(row[0],) for row in rows} == set(as_exported)


def test_days_can_be_chosen_in_either_order_and_a_grain_that_does_not_fit_is_dropped(url, page):
    page.goto(f"{url}/?site=tea")
    page.get_by_label("Period").select_option("custom")
    expect(figure(page, "Page views")).to_have_text("10")
    page.get_by_label("Last day").fill("2026-06-10")
    expect(figure(page, "Page views")).to_have_text("13")
    page.get_by_label("First day").fill("2026-06-01")
    expect(figure(page, "Page views")).to_have_text("3")

    page.goto(f"{url}/?site=pages&period=all&every=minute")
    expect(page.get_by_role("link", name="Minute")).to_have_attribute("aria-current", "true")
    page.get_by_label("Site").select_option("old")
    expect(figure(page, "Page views")).to_have_text("3")
    expect(page.locator("line-chart")).to_be_visible()

    page.goto(f"{url}/?period=never")
    expect(page.locator(".problem")).to_have_count(1)


# The chart is a canvas, so its labels can only be read as they are drawn.
NOTE_LABELS = """{
    const { fillText, clearRect } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.clearRect = function (...area) {
        window.labels = [];
        clearRect.apply(this, area);
    };
    CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
        const half = this.measureText(text).width / 2;
        if (this.textAlign === "center") labels.push([text, x - half, x + half, this.canvas.width]);
        fillText.call(this, text, x, y);
    };
}"""


def test_a_chart_over_years_names_them_and_its_labels_stay_apart(url, page):
    page.add_init_script(NOTE_LABELS)
    for width, query in [
        (1200, "period=all"),
        (360, "period=all"),
        (700, "period=custom&from=2025-12-29&through=2026-01-03"),
    ]:
        page.set_viewport_size({"width": width, "height": 700})
        page.goto(f"{url}/?site=old&{query}")
        labels = wait_for(lambda: page.evaluate("window.labels?.length > 1 && labels"))
        assert all(re.search(r"202\d$", text) and 0 <= left < right <= edge for text, left, right, edge in labels)
        assert all(after[1] - before[2] > 20 for before, after in pairwise(labels))
    page.locator("line-chart").press("Home")
    expect(page.locator(".tip .now")).to_contain_text("Dec 29, 2025")


def test_a_phone_that_blocks_site_storage_can_read_and_touch_everything(url, phone):
    refuse = "get() { throw new DOMException('Access is denied', 'SecurityError') }"
    phone.add_init_script(
        f"for (const name of ['localStorage', 'sessionStorage']) Object.defineProperty(window, name, {{ {refuse} }})"
    )
    phone.goto(f"{url}/?measure=revenue")
    phone.get_by_role("button", name="Switch between light and dark").tap()
    expect(phone.locator("html")).to_have_attribute("data-theme", "dark")
    expect(phone.locator(".grid .answer[aria-busy=false]")).to_have_count(6)
    expect(phone.locator(".pulse a")).to_be_visible()
    assert flaws_on_a_phone(phone) == []
    panel(phone, "Sources").get_by_text("$1.23K").tap()
    expect(phone.get_by_role("tooltip")).to_have_text("$1,234.56")
    phone.locator(".tile", has_text="Visitors").tap()
    expect(phone.get_by_role("link", name="Count each person once")).to_be_visible()
    assert flaws_on_a_phone(phone) == []
