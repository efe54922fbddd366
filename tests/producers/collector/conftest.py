import shutil
import threading
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

from support import require
from support.browsers import Pages, Site
from support.trackers import snippet, start_keyed_collector


@pytest.fixture(scope="module")
def browser():
    # The shell opens no window, and so takes a third of the CPU.
    require(program := shutil.which("chromium-headless-shell") or shutil.which("chromium"), "chromium")
    # No other name or address resolves, so nothing can leave this machine.
    rules = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        # A process for each site, as in the whole browser, where the last page's may be ended early.
        arguments = [rules, "--no-proxy-server", "--site-per-process"]
        yield playwright.chromium.launch(executable_path=program, args=arguments)


@pytest.fixture
def collector(browser, spawn, settings):
    return start_keyed_collector(spawn, settings)


@pytest.fixture
def site(collector):
    with Site(("127.0.0.1", 0), Pages) as server:
        server.scripts = snippet("The script tag", collector.url)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def page(browser, site, collector):
    """A new visitor. The test fails if a script throws, or asks anything of a third party."""
    requests, errors = [], []
    with browser.new_context() as context:
        context.on("request", lambda request: requests.append(urlsplit(request.url)))
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
    assert {url.port for url in requests} == {site.server_port, urlsplit(collector.url).port}
    assert {url.hostname for url in requests if not url.hostname.endswith(".test")} == {"127.0.0.1"}
    assert errors == []
