"""The Explore view, on an archive that is small enough to count by hand. None of this needs Kafka."""

import json
import re
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from clickstream.admin.tables import build_tables
from clickstream.common import Settings
from support.archive import write_archive
from support.dashboard import downloaded, figure, flaws_on_a_phone, panel, serving

EMAIL, SEARCH = {"query": "?utm_medium=email"}, {"referrer": "https://www.google.com/"}
COUNTRIES = [f"B{letter}" for letter in "ABDEFGHIJLMNOQRSTVWY"]


def session(user, day, country, *steps, site="tea", query="", referrer=None):
    """On that day of March 2025, a second apart. A step is a page, an event type, or an event's fields."""
    noon = int(datetime(2025, 3, day, 12, tzinfo=UTC).timestamp() * 1000)
    for number, step in enumerate(steps):
        event = {"site": site, "user_id": user, "country": country, "timestamp": noon + 1000 * number}
        if isinstance(step, str):
            step = {"url": step + query, "referrer": referrer} if step.startswith("/") else {"event_type": step}
        yield event | {"event_id": f"{site} {user} {day} {number}"} | step


def did(kind, **properties):
    return {"event_type": kind, "properties": json.dumps(properties)}


def order(*lines, **properties):
    products = [{"name": name, "quantity": quantity, "price": price} for name, quantity, price in lines]
    revenue = round(sum(quantity * price for _, quantity, price in lines) * 10_000)
    return did("purchase", products=products, **properties) | {"revenue": revenue, "currency": "USD"}


GREEN, BLACK = "/products/green", "/products/black"
BIG_ORDER = order(("Pot", 1, 1200), ("Green", 3, 11.52), coupon="TEN")
SESSIONS = [
    # The week before, from Monday the 3rd.
    session("ada", 3, "DE", "/", GREEN, did("identify", plan="pro"), order(("Green", 2, 10)), **EMAIL),
    session("cy", 4, "JP", "/", order(("Black", 1, 10)), **SEARCH),
    *(session(user, 5, "JP", "/", **SEARCH) for user in ("gus", "hal", "ivy")),
    # The week that is shown.
    session("bob", 10, "DE", "/", BLACK, "cart.add", did("identify", plan="free", name="=1+1"), **EMAIL),
    session("ada", 11, "DE", "/", GREEN, GREEN, "cart.add", BIG_ORDER),
    session("dee", 12, "FR", "/", BLACK, "cart.add", order(("Black", 3, 10)), **EMAIL),
    session("cy", 12, "JP", "/docs/a", "/docs/b", did("pick", size="L"), **SEARCH),
    session("eve ", 13, "JP", "/docs/b", did("pick", size="L ")),
    # Another site, with more than fits.
    *(session(f"{country}{n}", 10, country, "/", site="big") for country in COUNTRIES for n in range(3)),
    session("ada", 14, "BE", *["/"] * 620, site="big"),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory, no_kafka):
    """Gives the address of Explore with these choices, for the site `tea` from March 10 to 16."""
    settings = Settings(data_dir=tmp_path_factory.mktemp("tea"))
    settings = settings.replace(kafka=no_kafka, dashboard={"query_timeout": "2m"})
    write_archive(settings, [event for events in SESSIONS for event in events])
    build_tables(settings)
    usual = {"view": "explore", "site": "tea", "period": "custom", "from": "2025-03-10", "through": "2025-03-16"}
    with serving(settings) as server:
        yield lambda **choices: f"{server.url}/?{urlencode(usual | choices, doseq=True)}"


def expect_rows(card, *rows):
    """Each is the texts of a row's cells, with | between."""
    expect(card.locator("tbody :is(th, td)")).to_have_text([cell for row in rows for cell in row.split("|")])


def expect_people(count, *people):
    count.click()
    expect(panel(count.page, "People").locator("tbody th")).to_have_text(list(people))
    count.page.keyboard.press("Escape")
    expect(count).to_be_focused()


def link(place, name):
    return place.get_by_role("link", name=name, exact=True)


def row(card, name):
    return card.get_by_role("row").filter(has=card.page.get_by_role("rowheader", name=name, exact=True))


def enter(field, text):
    field.fill(text)
    field.press("Enter")


def expect_offer(field, value):
    expect(field.page.locator(f"#{field.get_attribute('list')} option[value='{value}']")).to_be_attached()


def add_filter(page, name, value, comparison="is"):
    page.get_by_label("Filter by").fill(name)
    page.get_by_label("Comparison").select_option(label=comparison)
    enter(page.get_by_label("Value", exact=True), value)


def test_a_goal_gives_each_row_its_converters_and_earnings_and_compare_its_change(url, page):
    page.goto(url())
    table = panel(page, "Breakdown")
    enter(page.get_by_label("Goal step", exact=True), "purchase")
    goal = ["2", "40.0%", "2", "$1.26K", "$252.91", "$632.28"]
    expect(panel(page, "Goal").locator(".tile b")).to_have_text(goal)
    expect(panel(page, "Goal")).to_contain_text("11.8–76.9%")
    expect_rows(
        table,
        "Direct|2|1|50.0%|9.5–90.5%|$1.23K|$617.28|$1.23K",
        "Email|2|1|50.0%|9.5–90.5%|$30|$15|$30",
        "Organic Search|1|0|0.0%|0.0–79.3%|$0|$0|–",
    )
    table.get_by_text("$1.23K").first.focus()
    expect(page.get_by_role("tooltip")).to_have_text("$1,234.56")
    expect_people(link(panel(page, "Goal"), "2"), "dee", "ada")
    expect_people(link(row(table, "Email"), "1"), "dee")

    page.get_by_role("button", name="Compare").click()
    expect(panel(page, "Users")).to_contain_text("Against Mar 3, 2025")
    link(table, "Users").click()
    expect(table.locator("tbody :is(th, td:nth-child(2))")).to_have_text(
        ["Organic Search", "1−3", "Direct", "2+2", "Email", "2+1"]
    )
    expect(row(table, "Email").locator("td").nth(2)).to_have_text("50.0%−50.0 pt")
    table.get_by_text("−3").hover()
    expect(page.get_by_role("tooltip")).to_have_text("−3 (−75%), from 4")
    link(table, "By size").click()
    expect(table.locator("tbody th")).to_have_text(["Direct", "Email", "Organic Search"])
    head, direct, *_ = downloaded(table)
    wanted = {"channel": "Direct", "goal_revenue": "1234.56", "previous.users": "0", "change.converters": "1"}
    assert wanted.items() <= dict(zip(head, direct, strict=True)).items()

    page.get_by_label("Period", exact=True).select_option("all")  # It has no period before.
    expect(figure(page, "Users")).to_have_text("8")
    enter(page.get_by_label("Goal step", exact=True), "purchse")
    expect(panel(page, "Users")).to_contain_text(re.compile("Did you mean .?purchase"))
    link(page, "Clear: Goal step").click()
    expect(figure(page, "Users")).to_have_text("8")


def test_the_table_follows_the_tile_and_has_products_and_a_persons_dimensions(url, page):
    page.goto(url(by="country"))
    table, picker = panel(page, "Breakdown"), page.get_by_role("combobox", name="Breakdown")
    page.locator(".tile", has_text="Revenue").click()
    expect_rows(table, "Germany|$1.23K|2|2", "France|$30|1|1", "Japan|$0|2|2")
    for name, rows in {
        "product": ["Pot|$1.2K|1|1|1", "Green|$34.56|3|1|1", "Black|$30|3|1|1"],
        "traits.plan": ["pro|$1.23K|1|1", "(none)|$30|3|3", "free|$0|1|1"],
        "first.channel": ["Email|$1.26K|3|3", "Direct|$0|1|1", "Organic Search|$0|1|1"],
        "last.country": ["Germany|$1.23K|2|2", "France|$30|1|1", "(none)|$0|1|1", "Japan|$0|1|1"],
        "visitor": ["returning|$1.23K|2|2", "new|$30|3|3"],
    }.items():
        picker.select_option(name)
        expect_rows(table, *rows)
        expect(table.get_by_text("quantity times price")).to_have_count(int(name == "product"))
    add_filter(page, "product", "Green")
    expect(figure(page, "Units")).to_have_text("3")
    expect(figure(page, "Revenue")).to_have_text("$34.56")


def test_filters_are_suggested_corrected_and_narrowed(url, page):
    page.goto(url(by="page"))
    name, value, users = page.get_by_label("Filter by"), page.get_by_label("Value", exact=True), figure(page, "Users")
    name.focus()
    expect_offer(name, "traits.plan")
    name.fill("Country")
    value.fill("Ger")
    expect_offer(value, "Germany")
    enter(value, "Germany")
    expect(users).to_have_text("2")
    expect(page.locator(".meaning")).to_contain_text("Filters choose the events that are counted")
    add_filter(page, "channel", "direct")
    expect(users).to_have_text("1")
    page.get_by_role("link", name="country is Germany").dblclick()
    expect(users).to_have_text("2")
    page.get_by_role("link", name="channel is direct").click()

    add_filter(page, "channel", "Emial", "is not")
    expect(panel(page, "Users")).to_contain_text(re.compile("Did you mean .?Email"))
    add_filter(page, "properties.szie", "L")
    expect(panel(page, "Users")).to_contain_text(re.compile(r"Did you mean .?properties\.size.*under these filters"))
    link(page, "Remove the filters").click()

    add_filter(page, "page", "/docs", "contains")
    expect(users).to_have_text("2")
    link(panel(page, "Breakdown"), "/docs/a").click()
    expect(users).to_have_text("1")
    expect(page.locator(".chip")).to_have_text(["page is /docs/a"])


def test_a_value_and_an_id_that_end_in_a_space_find_their_people(url, page):
    page.goto(url(by="properties.size"))
    expect(panel(page, "Breakdown")).to_contain_text("(none) has everyone with an event that lacks")
    panel(page, "Breakdown").locator("a[title='L ']").click()
    link(page, "List this person").click()
    link(panel(page, "People"), "eve").click()
    expect(page.locator(".session li b")).to_have_text(["/docs/b", "pick"])
    enter(page.get_by_label("User", exact=True), "dee ")
    expect(page.locator(".session li")).to_have_count(4)


def test_a_browser_in_another_language_filters_by_the_names_that_it_shows(url, visit):
    page = visit(locale="de-DE")
    page.goto(url())
    page.get_by_label("Filter by").fill("country")
    (value := page.get_by_label("Value", exact=True)).fill("frankreich")
    expect_offer(value, "Frankreich")
    value.press("Enter")
    expect(figure(page, "Users")).to_have_text("1")


def test_a_funnels_steps_are_edited_and_its_choices_kept_and_each_count_has_its_people(url, page):
    page.goto(url(tool="funnel", step=["/docs/a", "purchase", "cart.add"]))
    steps, table = page.locator(".funnel li p"), panel(page, "Breakdown")
    link(page, "1. /docs/a").press("Enter")
    expect(field := page.get_by_label("Step 1", exact=True)).to_be_focused()
    expect_offer(field, "/products/*")
    enter(field, "/products/*")
    link(page, "3. cart.add").click()
    page.get_by_role("button", name="Move earlier").click()
    page.get_by_role("button", name="Done").click()
    expect(steps).to_have_text(["/products/*3 · 100%", "cart.add3 · 100%", "purchase2 · 67%"])
    expect_people(link(page, "1 dropped out"), "bob")
    expect_people(link(steps.last, "2"), "dee", "ada")
    assert [line[:2] for line in downloaded(panel(page, "Funnel"))[2:]] == [["cart.add", "3"], ["purchase", "2"]]

    page.get_by_label("Window").select_option("7d")
    (picker := page.get_by_role("combobox", name="Breakdown")).select_option("country")
    link(page, "Users").click()
    picker.select_option("page")
    link(page, "Funnel").click()
    link(page, "Live").click()
    link(page, "Explore").click()
    expect(page.get_by_label("Window")).to_have_value("7d")
    expect_rows(table, "Germany|2|2100%|150%", "France|1|1100%|1100%")
    expect_people(link(row(table, "Germany"), "1"), "ada")
    assert downloaded(table)[1] == ["DE", "2", "1", "2", "1", "1", "0.5"]

    link(page, "Remove step 1").dblclick()
    expect(page.locator(".steps b")).to_have_text(["cart.add", "purchase"])
    link(page, "Remove step 2").click()
    (field := page.get_by_label("Next step")).fill("purchase where properties.coupon=")
    expect_offer(field, step := "purchase where properties.coupon=TEN")
    enter(field, step)
    expect(steps).to_have_text(["cart.add3 · 100%", f"{step}1 · 33%"])


def test_a_path_leads_on_from_row_to_row_and_back(url, page):
    page.goto(url(tool="paths"))
    paths = panel(page, "Paths")
    enter(page.get_by_label("Step", exact=True), "/")
    expect_rows(paths, f"{BLACK}|2|67%|2", f"{GREEN}|1|33%|1")
    link(paths, GREEN).click()
    expect_rows(paths, "cart.add|1|100%|1")  # Ada's second view is folded.
    enter(page.get_by_label("Pass over", exact=True), "cart.add")
    expect_rows(paths, "purchase|1|100%|1")
    expect_people(link(paths, "1"), "ada")
    link(paths, "purchase").click()
    expect_rows(paths, "(exit)|2|100%|2")
    expect(link(paths, "(exit)")).to_have_count(0)
    link(paths, "Before").click()
    enter(page.get_by_label("Step", exact=True), "/docs/b")
    expect_rows(paths, "(entry)|1|50%|1", "/docs/a|1|50%|1")
    expect_people(link(row(paths, "/docs/a"), "1"), "cy")
    assert downloaded(paths)[:2] == [["value", "count", "share", "users"], ["(entry)", "1", "0.5", "1"]]


def test_retention_runs_between_chosen_steps_for_any_number_of_periods(url, page):
    page.goto(url(tool="retention", cohorts="week", **{"from": "2025-03-03"}))
    card = panel(page, "Retention")
    enter(page.get_by_label("Periods"), "1")
    expect_rows(card, "Mon, Mar 3, 2025|5|40%", "Mon, Mar 10, 2025|3|0%")
    enter(page.get_by_label("First did", exact=True), "purchase")
    enter(page.get_by_label("Came back for", exact=True), "purchase")
    expect_rows(card, "Mon, Mar 3, 2025|2|0%|50%", "Mon, Mar 10, 2025|1|0%|0%")
    expect_people(link(card, "50%"), "ada")
    expect_people(link(card, "2"), "cy", "ada")
    assert downloaded(card)[2] == ["2025-03-03", "2", "1", "1", "0.5", "true"]
    enter(page.get_by_label("First did", exact=True), "cart.add")  # Three did, and two of them bought at once.
    expect(card.locator("thead th")).to_have_text(["First week", "Users", "Same week", "Week 1"])
    expect_rows(card, "Mon, Mar 10, 2025|3|67%|0%")
    expect_people(link(card, "67%"), "dee", "ada")
    enter(page.get_by_label("Periods"), "40")
    expect(card.locator("thead th").last).to_have_text("Week 40")


def test_a_list_has_traits_and_leads_to_a_whole_journey(url, page):
    page.goto(url(filter="country=DE", people="users"))
    people = panel(page, "People")
    expect_rows(
        people,
        "ada|plan: pro|Mar 3, 2025|Mar 11, 2025|2|$1,254.56",
        "bob|name: =1+1 · plan: free|Mar 10, 2025|Mar 10, 2025|1|–",
    )
    head, _, bob = downloaded(people)
    assert (head[-2:], bob[-2:]) == (["traits.name", "traits.plan"], ["'=1+1", "free"])
    link(people, "ada").click()
    expect(page.locator(".session h3")).to_contain_text(["Mar 3, 2025", "Mar 11, 2025"])
    expect(page.locator(".session li").last).to_contain_text("1,234.56 USDproducts: (name: Pot · quantity: 1 · price")
    page.go_back()
    expect(link(people, "bob")).to_be_visible()


def test_what_is_cut_has_show_more_and_downloads_whole(url, page):
    table, people, journey = (panel(page, name) for name in ("Breakdown", "People", "Journey"))
    for tool in ("users", "funnel"):
        page.goto(url(site="big", tool=tool, by="country", step="/"))
        expect(table.locator("tbody tr")).to_have_count(15)
        assert len(downloaded(table)) == 1 + 20
        link(table, "Show more").click()
        expect(table.locator("tbody tr")).to_have_count(20)
        expect(link(table, "Show more")).to_have_count(0)
    link(page.locator(".funnel"), "61").click()
    assert len(downloaded(people)) == 1 + 61
    link(people, "Show more").click()
    expect(people.locator("tbody tr")).to_have_count(61)

    page.goto(url(site="", tool="journey", user="ada"))
    expect(journey).to_contain_text("The newest 500 events")
    expect(journey).not_to_contain_text("--limit")
    assert len(downloaded(journey)) == 1 + 625
    journey.get_by_role("link", name="Show more").click()
    expect(page.locator(".session li")).to_have_count(625)
    expect(page.locator(".session .key")).to_have_text([re.compile("^tea · "), re.compile("^big · ")])


def test_each_tool_says_what_filters_choose_and_why_it_is_empty(url, page):
    page.goto(url(filter="country=FR", step="/docs/a", at="/docs/a", user="cy", start="pick"))
    for tool, meaning, emptiness in [
        ("Funnel", "the first step", "Nobody took the first step"),
        ("Paths", "the step", "Nobody took this step"),
        ("Retention", "people by the event that starts their cohort", "Nobody did pick for the first time"),
        ("Journey", "which of this person's events", "There are no events of this user"),
    ]:
        link(page, tool).click()
        expect(page.locator(".meaning")).to_contain_text(f"Filters choose {meaning}")
        expect(panel(page, tool).locator(".quiet")).to_have_text(re.compile(f"{emptiness}.* under this filter"))
    page.goto(url(tool="journey", user="gus"))
    expect(page.locator(".quiet")).to_have_text(re.compile(r"no events of this user.* in this period\."))
    link(page, "Look at all time").click()
    expect(page.locator(".session")).to_have_count(1)


def test_every_tool_fits_a_phone_with_targets_for_a_finger(url, phone):
    choices = {"goal": "purchase", "compare": "true", "step": ["/", "cart.add", "purchase"], "at": "/", "user": "ada"}
    for more, ready in [
        ({"filter": "country=DE"}, ".ranking"),
        ({"tool": "funnel", "by": "country", "edit": 1}, ".ranking"),
        ({"tool": "paths"}, ".ranking"),
        ({"tool": "retention", "cohorts": "week", "from": "2025-03-03"}, ".cohorts"),
        ({"tool": "journey"}, ".session"),
        ({"tool": "paths", "people": "path", "row": BLACK}, "dialog table"),
    ]:
        phone.goto(url(**choices | more))
        expect(phone.locator(ready)).to_be_visible()
        assert flaws_on_a_phone(phone) == [], more
