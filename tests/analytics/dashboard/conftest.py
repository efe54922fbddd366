"""Dashboards in threads on free ports, and one small pipeline that the tests of a module share."""

import shutil
import socket
import threading
import uuid
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial, wraps
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from clickstream.admin.topics.changes import apply_topics
from clickstream.analytics.dashboard import explore
from clickstream.common import Settings
from clickstream.common.web import url_of
from clickstream.consumers.runtime.members import work_archive, work_metrics
from clickstream.consumers.store import Store
from clickstream.producers.collector import server as collector
from support import oracle, require, wait_for
from support.collector import post
from support.dashboard import in_threads, serving

HOSTILE = "<img src=x onerror=alert(1)>'\"--" + "W" * 200
PATIENCE_MS = 90_000


@pytest.fixture(scope="session")
def no_kafka():
    """The `kafka` settings of a cluster that is down, since the pages would ask whatever is at the default address."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield {"bootstrap_servers": f"127.0.0.1:{closed.getsockname()[1]}"}


@pytest.fixture
def offline(offline, no_kafka):
    return offline.replace(kafka=no_kafka)


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda settings: stack.enter_context(serving(settings))


@pytest.fixture
def stuck(monkeypatch):
    """The users whose journeys have begun. None ends before `stuck.release()`."""

    class Begun(list):
        release = (gate := threading.Event()).set

    @wraps(journey := explore.journey)
    def slow(settings, user, **asked):
        begun.append(user)
        begun.gate.wait(120)
        return journey(settings, user, **asked)

    begun = Begun()
    monkeypatch.setattr(explore, "journey", slow)
    yield begun
    begun.release()


@pytest.fixture(scope="module")
def shop(kafka, tmp_path_factory):
    """Everything running. On `shop.day`, in Kathmandu, three people came to the site `tea`, and one bought."""
    settings = Settings(data_dir=tmp_path_factory.mktemp("shop"), timezone="Asia/Kathmandu").replace(
        kafka={"bootstrap_servers": kafka.bootstrap_servers},
        topic={"name": f"t{uuid.uuid4().hex}", "partitions": 2, "replication_factor": 1, "min_insync_replicas": 1},
        worker={"commit_every": "100ms"},
        archive={"commit_every": "500ms"},
        collector={"port": 0},
        dashboard={"query_timeout": "2m"},
    )
    apply_topics(settings)
    Store(settings).close()
    noon = datetime.now(settings.zone).replace(hour=12, minute=0, second=0, microsecond=0) - timedelta(days=3)

    def event(minutes, user, kind="page_view", **fields):
        time = (noon + timedelta(minutes=minutes)).isoformat()
        return {"site": "tea", "url": "/", "timestamp": time, "userId": user, "eventType": kind} | fields

    events = [
        event(0, "anon-1", anonymousId="anon-1", country="DE"),
        event(2, "anon-1", "cart.add", anonymousId="anon-1"),
        event(5, "ada", "purchase", anonymousId="anon-1", revenue=12.5),
        event(10, "bob", country="DE"),
        event(14, "bob", "cart.add"),
        event(20, "cy", country="JP", url="/green"),
        event(24 * 60, "cy", country="JP"),
        event(0, HOSTILE, HOSTILE, site=HOSTILE, url="javascript:alert(1)", properties={HOSTILE: HOSTILE}),
        event(1, HOSTILE, site=HOSTILE, url=f"/{HOSTILE}", title=HOSTILE),
    ]
    with collector.listen(settings) as listener:
        intake = SimpleNamespace(url=url_of(listener))
        jobs = [partial(work, settings) for work in (work_metrics, work_archive)]
        with (
            in_threads(*jobs, partial(collector.collect, settings, listener)),
            serving(settings.replace(dashboard={"collector_url": intake.url}), demo=True) as server,
        ):
            assert post(intake, [*events, {"title": HOSTILE}]).body["accepted"] == len(events)
            for path in ("/api/overview", "/api/users"):
                wait_for(lambda path=path: server.get(path).body.get("totals", {}).get("events") == len(events), 180)
            server.day, server.hostile, server.collector = noon.date(), HOSTILE, intake
            yield server


@pytest.fixture(scope="module")
def browser():
    # The shell is the same engine without a window, and opens a page for less CPU.
    require(program := shutil.which("chromium-headless-shell") or shutil.which("chromium"), "chromium")
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[rules, "--no-proxy-server"])


@pytest.fixture
def visit(browser):
    """Opens a page with these options of a context. Its time zone is not that of the numbers.

    The test fails if a script throws, the console has an error, or a third party is asked for anything.
    """
    errors, hosts = [], set()

    def log(message):
        # The browser logs each answer that is a refusal or an outage, and the page shows those.
        if message.type == "error" and not any(f"status of {status}" in message.text for status in (400, 503, 504)):
            errors.append(message.text)

    def open_page(**options):
        # Headless Chromium's own user agent is on the list of bots.
        usual = {"locale": "en-US", "timezone_id": "America/Denver", "user_agent": oracle.FIREFOX}
        context = stack.enter_context(browser.new_context(**usual | options))
        context.set_default_timeout(PATIENCE_MS)
        context.on("request", lambda request: hosts.add(urlsplit(request.url.removeprefix("blob:")).hostname))
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("console", log)
        return context.new_page()

    with ExitStack() as stack:
        yield open_page
    assert (errors, hosts) == ([], {"127.0.0.1"})


@pytest.fixture
def page(visit):
    return visit()


@pytest.fixture
def phone(visit):
    return visit(viewport={"width": 360, "height": 700}, has_touch=True, is_mobile=True)
