import json
import re
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from clickstream.admin.local import LocalKafka
from clickstream.analytics import stats
from clickstream.common import Settings
from clickstream.common.times import DAY, HOUR, now_ms
from clickstream.consumers.store import Store, tables
from support import COMMAND, require, wait_for
from support.collector import post, request
from support.pipeline import cli, cli_json, drain

pytestmark = pytest.mark.slow


def test_the_demo_restarts_what_dies_stops_cleanly_and_carries_on(offline, spawn):
    demo = Settings(data_dir=Path(".clickstream/demo").absolute())
    # As if all of the history but its last hour had been sent, which spares the suite 200,000 events.
    demo.data_dir.mkdir(parents=True)
    (demo.data_dir / "traffic.json").write_text(json.dumps([now := now_ms(), now - 63 * DAY, now - HOUR]))

    def counted():
        return stats(demo, check_lag=False)["totals"]["events"]

    try:
        up = spawn(offline, "up", "--demo", program=COMMAND)
        wait_for(lambda: "--demo stats" in up.log())
        wait_for(counted)
        assert "already running" in cli(offline, "up", "--demo", status=1).stderr
        for child in psutil.Process(up.pid).children():
            if "spawn_main" in " ".join(child.cmdline()):
                child.kill()
        wait_for(lambda: up.log().count("Restarting") == 5)
        collector = SimpleNamespace(url=re.search(r"curl (\S+)/v1/events", up.log())[1])
        assert post(collector, {"userId": "me"}).body["accepted"] == 1
        dashboard = SimpleNamespace(url=re.search(r"The dashboard is at (\S+)", up.log())[1])
        assert f'src="{collector.url}/clickstream.js"' in request(dashboard, "GET", "/shop").body.decode()
        assert wait_for(lambda: request(dashboard, "GET", "/api/sites").body.get("sites"))[-1] == "shop.example"
        before = counted()
        wait_for(lambda: counted() > before)

        children = psutil.Process(up.pid).children(recursive=True)
        up.send_signal(signal.SIGINT)
        assert up.wait(60) == 0
        assert "Traceback" not in up.log()
        wait_for(lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children))

        before = cli_json(offline, "--demo", "stats")["totals"]["events"]
        again = spawn(offline, "up", "--demo")
        wait_for(lambda: counted() > before > 0)
        again.terminate()
        assert again.wait(60) == 0
        assert not offline.data_dir.exists()
    finally:
        LocalKafka(demo.data_dir).stop()


SHOP = """
from clickstream.consumers import App
app = App()

@app.aggregate("cart.add")
def units_by_sku(event):
    yield event.properties[{!r}], 1
"""


def collector_of(up):
    return SimpleNamespace(url=wait_for(lambda: re.search(r"curl (\S+)/v1/events", up.log()))[1])


def test_an_app_that_stops_is_tried_again_and_takes_nothing_with_it(settings, spawn):
    Path("shop.py").write_text(SHOP.format("sku"))
    up = spawn(settings.replace(collector={"port": 0}, dashboard={"port": 0}), "up", "--app", "shop:app")
    collector = collector_of(up)
    post(
        collector,
        [{"userId": f"u{number}", "eventType": "cart.add", "properties": {"id": 1}} for number in range(1000)],
    )
    wait_for(
        lambda: re.search("shop:app has stopped. units_by_sku: .*KeyError: 'sku'.* Restarting it in 2 s", up.log())
    )
    assert post(collector, {"userId": "me"}).body["accepted"] == 1
    wait_for(lambda: "1,001 events" in up.log() and "Stopped: shop:app" in up.log())
    up.terminate()
    assert up.wait(60) == 0


def test_the_collector_runs_while_the_broker_cannot_and_nothing_is_lost(offline, spawn):
    offline = offline.replace(collector={"port": 0}, dashboard={"port": 0})
    kafka = LocalKafka(offline.data_dir, throwaway=True)
    try:
        kafka.start()
        kafka.stop()
        (broker,) = kafka.brokers
        with socket.create_server(("127.0.0.1", broker.controller_port)):
            up = spawn(offline, "up")
            assert post(collector := collector_of(up), {"userId": "early"}).body["accepted"] == 1
            wait_for(lambda: re.search("Kafka has stopped. Broker 1 needs port .* again in 2 s", up.log()))
        wait_for(lambda: "Kafka is up again" in up.log())
        broker.process().kill()
        wait_for(lambda: "Kafka has stopped. Broker 1 has died" in up.log())
        assert post(collector, {"userId": "late"}).body["accepted"] == 1
        wait_for(lambda: stats(offline, check_lag=False)["totals"]["events"] == 2, 180)
        assert "collector has stopped" not in up.log()
        up.terminate()
        assert (up.wait(60), broker.process()) == (0, None)
    finally:
        kafka.stop()


def test_the_sample_request_has_a_place_for_a_key_and_works_on_a_store_whose_rows_are_garbled(settings, spawn):
    require(shutil.which("curl"), "curl")
    drain(settings)
    with Store(settings) as store, store.transaction() as connection:
        connection.execute(tables.generations.update().values(definition="garbled"))
    up = spawn(settings.replace(collector={"port": 0, "sources": [{"key": "hidden"}]}, dashboard={"port": 0}), "up")
    sample = wait_for(lambda: re.search(r"curl .*'", up.log()))[0]
    wait_for(lambda: up.poll() is not None or up.log().count("metrics has stopped") >= 3)
    reply = subprocess.check_output([*shlex.split(sample.replace("YOUR_KEY", "hidden")), "--noproxy", "*"])
    assert json.loads(reply)["accepted"] == 1
    up.terminate()
    assert up.wait(60) == 0
    assert "hidden" not in up.log()
