import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SURFACE = Path(__file__).with_name("surface.py")


def test_every_released_command_flag_setting_route_metric_and_signature_remains(release):
    then = json.loads(release.run(SURFACE))
    now = json.loads(subprocess.check_output([sys.executable, SURFACE]))
    assert {
        "command clickstream retention: --periods = 8",
        "command clickstream offsets reset: --execute is a flag",
        "setting TopicSettings.partitions: = 12",
        "route of collect: POST /v1/batch",
        "route of dashboard: GET /api/pipeline/dead-letters",
        "metric clickstream_lag_seconds: gauge by ('group',)",
        "python clickstream.producers.ClickProducer.send: block = False",
        "python clickstream.analytics.funnel: steps at 1",
    } <= set(then["offered"])
    assert sorted(set(then["offered"]) - set(now["offered"])) == []
    newly_demanded = set(now["demanded"]) - set(then["demanded"])
    assert [fact for fact in newly_demanded if fact.partition(":")[0] in then["offered"]] == []
