"""The guards, Live's arithmetic and outages. None of this needs Kafka."""

import base64
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from functools import partial, wraps
from http.client import HTTPConnection

import pytest

from clickstream.analytics import sql
from clickstream.analytics.dashboard import explore, live, pools
from clickstream.analytics.dashboard import server as dashboard
from clickstream.analytics.dashboard.server import listen
from clickstream.common import ClickstreamError
from clickstream.consumers.metrics.projection import MetricsProjection
from clickstream.consumers.store import Store
from support import wait_for
from support.pipeline import apply


def basic(password):
    return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()


def test_it_does_not_listen_beyond_loopback_without_a_password(offline):
    with pytest.raises(ClickstreamError, match=r"Set dashboard\.password"):
        listen(offline.replace(dashboard={"host": "0.0.0.0", "port": 0}))


def test_the_password_guards_all_but_the_probes(offline, serve):
    server = serve(offline.replace(dashboard={"password": "sés:ame"}))
    for path in ("/", "/static/main.js", "/api/overview", "/api/pipeline/events", "/health/live/../../api/config"):
        assert server.get(path).status == 401
    for wrong in (basic("sés"), basic(""), "Basic é", "Basic a", "Bearer x"):
        assert server.get("/api/config", Authorization=wrong).headers["www-authenticate"].startswith("Basic")
    assert server.get("/api/overview", Authorization=basic("sés:ame")).status == 200
    assert [server.get(path).status for path in ("/health/live", "/health/ready", "/metrics")] == [200] * 3


def test_only_its_own_names_are_answered_and_only_the_demo_has_a_shop(offline, serve):
    server = serve(offline.replace(dashboard={"allowed_hosts": "Stats.example"}))
    ours = ("localhost:8081", "127.0.0.1", "[::1]:80", "stats.EXAMPLE:443")
    others = ("other.example", "localhost.other.example", "127.0.0.1.other.example", "stats.example@other", "")
    assert [server.get("/api/config", Host=host).status for host in ours + others] == [200] * 4 + [400] * 5
    policy = server.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert {server.get(path).status for path in ("/shop", "/shop/shop.js", "/static/../shop/shop.js")} == {404}


def test_a_wrong_value_is_answered_with_the_right_ones(offline, serve):
    server = serve(offline)
    for path, words in {
        "overview?period=fortnight": "30m, today, yesterday, 7d",
        "overview?period=30d&every=minute": "Choose from: hour, day",
        "overview?from=soon": "such as 2026-01-31",
        "overview?from=2026-02-02&to=2026-02-01": "from must be before to",
        "overview?from=1900-01-01&to=8999-01-01": "less than 200 years",
        "breakdown?by=page;drop": "page, event_type, element",
        "breakdown?limit=0": "1 to 10,000",
        "users?filter=colour=red": "country, browser",
        "funnel": "an event type or a /page",
        "funnel?step=a&window=long": "such as 2s, 30m",
        "retention?every=hour": "day, week",
        "journey": "Give user",
    }.items():
        reply = server.get(f"/api/{path}")
        assert (reply.status, words in reply.body["error"]) == (400, True), (path, reply.body)


def test_the_period_before_is_cut_at_the_same_time_on_the_clock(offline, serve, monkeypatch):
    """Berlin's clocks go back on 25 October 2026, so 10:30 that day is 25 hours after 10:30 the day before."""
    settings = offline.replace(timezone="Europe/Berlin")

    def at(time):
        return int(datetime.fromisoformat(f"2026-10-{time}").timestamp() * 1000)

    times = ["24T01:00+02", "24T10:29+02", "24T11:00+02", "24T20:00+02", "25T02:10+02", "25T02:10+01", "25T10:20+01"]
    view = {"event_type": "page_view", "site": "default", "partition": 0}
    with Store(settings) as store:
        events = [view | {"event_id": time, "user_id": time, "timestamp": at(time)} for time in times]
        apply(MetricsProjection(settings, store), events)
    monkeypatch.setattr(live, "now_ms", lambda: at("25T10:30:20+01"))
    server = serve(settings)

    today = server.get("/api/overview?period=today").body
    assert [row["page_views"] for row in today["series"]] == [0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 1]
    before = today["previous"]
    assert (before["from"], before["to"]) == ("2026-10-24T00:00:00+02:00", "2026-10-24T10:31:00+02:00")
    assert (before["totals"]["page_views"], before["totals"]["visitors"], before["visitors_estimated"]) == (2, 2, True)

    recent = server.get("/api/overview?period=30m").body
    assert (len(recent["series"]), recent["totals"]["page_views"], recent["previous"]["totals"]["page_views"]) == (
        30,
        1,
        0,
    )
    assert server.get("/api/overview?period=yesterday").body["previous"] is None  # Counting had not begun.
    assert server.get("/api/overview?period=all").body["from"] == "2026-10-24T00:00:00+02:00"


@pytest.mark.parametrize("clock", ["00:30", "00:59", "01:00"])
def test_visitors_of_part_of_a_day_are_its_share_even_if_that_part_is_one_hour(offline, serve, monkeypatch, clock):
    def at(time):
        return int(datetime.fromisoformat(f"2026-10-{time}Z").timestamp() * 1000)

    times = ["24T00:10", "24T00:20", "24T11:00", "24T20:00"]
    view = {"event_type": "page_view", "site": "default", "partition": 0}
    with Store(offline) as store:
        events = [view | {"event_id": time, "user_id": time, "timestamp": at(time)} for time in times]
        apply(MetricsProjection(offline, store), events)
    monkeypatch.setattr(live, "now_ms", lambda: at(f"25T{clock}:20"))
    assert serve(offline).get("/api/overview?period=today").body["previous"]["totals"]["visitors"] == 2


def statuses(server):
    return [server.get(path).status for path in ("/api/overview", "/api/users", "/health/ready", "/")]


def test_the_store_can_be_down_and_come_back(offline, serve):
    (obstacle := offline.data_dir / "store.db").mkdir(parents=True)
    server = serve(offline)
    assert statuses(server) == [503, 200, 200, 200]
    assert "store" in server.get("/api/breakdown").body["error"]
    obstacle.rmdir()
    assert statuses(server) == [200] * 4


def test_the_archive_can_be_unreadable_and_come_back(offline, serve, tmp_path):
    (log := tmp_path / "archive" / "_delta_log").mkdir(parents=True)
    (damage := log / f"{0:020}.json").write_text("not a commit")
    server = serve(offline.replace(archive={"url": str(log.parent)}))
    assert statuses(server) == [200, 503, 200, 200]
    assert "archive" in server.get("/api/retention").body["error"]
    damage.unlink()
    log.rmdir()
    assert statuses(server) == [200] * 4


def test_kafka_can_be_down(offline, serve):
    server = serve(offline)
    with ThreadPoolExecutor(4) as pool:
        paths = [f"/api/pipeline/{name}" for name in ("throughput", "groups", "events", "dead-letters")]
        replies = pool.map(server.get, paths)
        assert statuses(server) == [200] * 4
        assert {(reply.status, "Kafka" in reply.body["error"]) for reply in replies} == {(503, True)}


def test_at_most_five_archive_queries_run_and_a_route_with_none_goes_first(offline, serve, monkeypatch):
    begun, gates = [], defaultdict(threading.Event)
    routes = list(explore.Explore(offline).questions())

    def question(route, _query, _progress):
        begun.append(route)
        gates[route].wait(120)

    monkeypatch.setattr(explore.Explore, "questions", lambda _: {route: partial(question, route) for route in routes})
    monkeypatch.setattr(dashboard, "_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(pools, "_RETURN_SECONDS", 120)
    server = serve(offline.replace(dashboard={"query_timeout": "2m"}))
    asked = ["values"] * 3 + ["users", "funnel", "retention", "journey"]
    try:
        replies = [server.get(f"/api/{route}?n={n}", Prefer="respond-async") for n, route in enumerate(asked)]
        states = [reply.body["state"] for reply in replies]
        assert states == ["running", "running", "waiting", "running", "running", "running", "waiting"]
        gates["users"].set()
        assert wait_for(lambda: begun[5:]) == ["journey"]
    finally:
        for route in routes:
            gates[route].set()


def test_slow_queries_hold_up_nothing_else_and_two_run_at_a_time(offline, stuck, serve):
    server = serve(offline.replace(dashboard={"query_timeout": "2m"}))
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(server.get, [f"/api/journey?user={number}" for number in range(6)])
        wait_for(lambda: len(stuck) >= 2)
        others = ("overview", "users", "retention", "funnel?step=a")
        assert ([server.get(f"/api/{path}").status for path in others], len(stuck)) == ([200] * 4, 2)
        stuck.release()
        assert [reply.status for reply in replies] == [200] * 6


def test_a_slow_query_times_out_and_asking_again_adds_no_work(offline, stuck, serve):
    server = serve(offline.replace(dashboard={"query_timeout": "200ms"}))
    wait_for(lambda: server.get("/api/journey?user=a").status == 504 and stuck)
    assert "dashboard.query_timeout" in server.get("/api/journey?user=a").body["error"]
    assert stuck == ["a"]


def test_slow_work_goes_on_between_requests_and_its_answer_is_given_once(offline, stuck, serve, monkeypatch):
    monkeypatch.setattr(dashboard, "_PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(pools, "_RETURN_SECONDS", 120)
    server = serve(offline.replace(dashboard={"query_timeout": "2m"}))

    def ask(user):
        return server.get(f"/api/journey?user={user}", Prefer="respond-async")

    replies = [ask(user) for user in "abca"]
    assert [(it.status, it.body["state"]) for it in replies] == [(202, "running")] * 2 + [
        (202, "waiting"),
        (202, "running"),
    ]
    stuck.release()
    wait_for(lambda: len(stuck) == 3)
    for user in "abca":
        wait_for(lambda user=user: ask(user).status == 200)
    assert sorted(stuck) == ["a", "a", "b", "c"]


@pytest.mark.parametrize("leaves", ["by closing", "by asking no more"])
def test_a_query_is_interrupted_once_its_asker_has_left(offline, serve, monkeypatch, leaves):
    seen = []

    @wraps(explore.journey)
    def endless(settings, timeout, progress, **_):
        seen.append("begun")
        try:
            sql(settings, "SELECT sum(hash(range)) FROM range(1000000000000)", timeout=timeout, progress=progress)
        except Exception as error:
            seen.append(type(error))
            raise

    monkeypatch.setattr(explore, "journey", endless)
    monkeypatch.setattr(dashboard, "_PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(pools, "_RETURN_SECONDS", 0.05)
    server = serve(offline.replace(dashboard={"query_timeout": "1m"}))
    with closing(HTTPConnection(server.url.removeprefix("http://"))) as asker:
        asker.request(
            "GET", "/api/journey?user=a", headers={} if leaves == "by closing" else {"Prefer": "respond-async"}
        )
        wait_for(lambda: seen)
        if leaves == "by closing":
            asker.close()
        assert wait_for(lambda: seen[1:]) == [pools._Unwanted]
