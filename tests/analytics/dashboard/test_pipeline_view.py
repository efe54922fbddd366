"""The Pipeline view, over records that the test puts in Kafka."""

import json

from playwright.sync_api import expect

from clickstream.common.times import HOUR, now_ms
from support.dashboard import downloaded, flaws_on_a_phone, panel
from support.pipeline import drain, send_raw


def test_an_event_can_be_found_read_under_traffic_and_downloaded(settings, serve, phone):
    def click(user, hours_ago=0, **fields):
        return json.dumps({"userId": user, "eventId": "1", "url": "/", "timestamp": now - hours_ago * HOUR} | fields)

    now, page = now_ms(), phone
    wrong = [click(user, timestamp="soon") for user in ("zoë", "max")]
    send_raw(settings, [click("=ann", 5), click("=ann"), click("=ann"), *wrong])
    drain(settings)
    newest, letters = panel(page, "Newest events"), panel(page, "Dead letters")

    page.goto(serve(settings).url)
    expect(panel(page, "Events")).to_contain_text("page_view")
    page.get_by_role("link", name="Pipeline", exact=True).click()
    expect(newest.locator(".entry")).to_have_count(5)
    expect(letters.locator(".entry")).to_have_count(2)
    expect(panel(page, "Consumer groups")).to_contain_text("metrics")
    # The first two have one id, but are five hours apart.
    copy = newest.locator(".entry", has_text="Resent copy")
    copy.click()
    expect(copy).to_contain_text("offset 2. It repeats offset 1")
    assert flaws_on_a_phone(page) == []

    send_raw(settings, [click(f"u{number}") for number in range(20)])
    with page.expect_response(lambda reply: "pipeline/events" in reply.url and reply.json().get("searched") == 25):
        expect(newest).to_contain_text("Paused while open")
    head, *rows = downloaded(newest)
    expect(newest.locator(".entry")).to_have_count(5)
    assert len(rows) == 25
    assert [row[head.index("userId")] for row in rows if row[head.index("copy_of")]] == ["'=ann"]
    copy.locator("summary").click()
    expect(newest.locator(".entry")).to_have_count(12)
    newest.get_by_role("link", name="Show more").click()
    expect(newest.locator(".entry")).to_have_count(25)

    page.get_by_label("Search").fill("ZOË ")
    page.keyboard.press("Enter")
    expect(newest).to_contain_text("It matches 1 dead letter, below.")
    head, letter = downloaded(letters)
    assert json.loads(letter[head.index("value")])["userId"] == "zoë"
    assert [row[0] for row in downloaded(panel(page, "Consumer groups"))] == ["group", settings.group("metrics")]
    assert downloaded(panel(page, "Throughput"))[0] == ["start", "per_second"]

    page.get_by_role("link", name="Live", exact=True).click()
    expect(panel(page, "Events")).to_contain_text("page_view")
