"""Serving the dashboard in a thread, and reading its pages."""

import csv
import io
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from clickstream.analytics.dashboard import server as dashboard
from clickstream.common.web import url_of
from support.collector import request


@contextmanager
def in_threads(*jobs):
    stop = threading.Event()
    threads = [threading.Thread(target=job, kwargs={"stop": stop}, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join(90)


@contextmanager
def serving(settings, demo=False):
    settings = settings.replace(dashboard={"port": 0})
    with dashboard.listen(settings) as listener, in_threads(partial(dashboard.serve, settings, listener, demo=demo)):
        server = SimpleNamespace(url=url_of(listener), settings=settings)
        server.get = lambda path, **headers: request(server, "GET", path, None, headers)
        yield server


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


def flaws_on_a_phone(page):
    """What is too wide for the screen, too small to read or to touch, or runs into the next column."""
    return page.evaluate("""() => {
        const shown = (selector) => [...document.querySelectorAll(selector)].filter((each) => each.checkVisibility());
        const named = (flaw) => (each) => `${flaw}: ${each.outerHTML.slice(0, 120)}`;
        const box = (element) => element.getBoundingClientRect();
        const text = (cell) => {
            const range = new Range();
            range.selectNodeContents(cell);
            return box(range);
        };
        const isSmall = (each) => Math.min(box(each).width, box(each).height) < 43.5;
        const touches = (cell) => cell.textContent && text(cell).left - box(cell.previousSibling).right < 6;
        return [
            ...(document.documentElement.scrollWidth > 360 ? ["the page is too wide"] : []),
            ...shown("body *").filter((each) => parseFloat(getComputedStyle(each).fontSize) < 12).map(named("tiny")),
            ...shown("a[href], button, select, input, summary").filter(isSmall).map(named("small")),
            ...shown("tr > :not(:first-child)").filter(touches).map(named("touching")),
        ];
    }""")
