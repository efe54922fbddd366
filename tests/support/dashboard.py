"""Reading the dashboard's pages."""

import csv
import io
from pathlib import Path


def panel(page, name):
    return page.get_by_role("region", name=name, exact=True)


def figure(page, name):
    return page.locator(".tile", has_text=name).locator("b")


def rows_of(content):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def downloaded(card):
    """The rows of a card's CSV, with the headings first."""
    with card.page.expect_download() as download:
        card.get_by_role("button", name="as CSV").click()
    return rows_of(Path(download.value.path()).read_bytes())
