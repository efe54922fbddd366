import re
import shutil
import subprocess
from urllib.request import urlopen

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from support import COMMAND, ROOT, require, wait_for

DEPLOY = ROOT / "deploy"
ALL = [rule for group in yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"] for rule in group["rules"]]
RULES = {rule["alert"]: rule for rule in ALL if "alert" in rule}
CASES = sorted((ROOT / "tests" / "deploy").glob("alert_cases*.yml"))
PAGE = ROOT / "docs" / "monitoring.md"


@pytest.mark.parametrize("arguments", [("check", "config", DEPLOY / "prometheus.yml"), ("test", "rules", *CASES)])
@pytest.mark.slow
def test_promtool_accepts_the_files_and_each_alert_fires_only_when_it_should(arguments):
    require(shutil.which("promtool"), "promtool")
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_is_tested_firing_and_silent_and_is_documented():
    cases = [case for file in CASES for case in yaml.safe_load(file.read_text())["tests"]]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    tested = {(check["alertname"], "exp_alerts" in check) for check in checks}
    assert tested == {(name, fires) for name in RULES for fires in (True, False)}
    assert set(re.findall(r"`(Clickstream\w+)`", PAGE.read_text())) == set(RULES)


def test_a_worker_serves_each_metric_and_label_that_the_rules_name_and_all_are_documented(settings, spawn):
    worker = spawn(settings, "work", "metrics", program=COMMAND)  # A fork has the metrics of every module.
    wait_for(lambda: "Reading partitions" in worker.log())
    with urlopen(re.search(r"http://127\.0\.0\.1:\d+", worker.log())[0] + "/metrics") as reply:
        families = list(text_string_to_metric_families(reply.read().decode()))
    served = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    for rule in ALL:
        names = re.findall(r"\bclickstream_\w+", rule["expr"])
        labels = set(re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on) \((.*?)\)", rule["expr"]))))
        recorded = set(re.findall(r"\bclickstream:[\w:]+", rule["expr"]))
        assert names or recorded or "up{" in rule["expr"]
        assert recorded <= {other.get("record") for other in ALL}
        for name in names:
            assert labels <= served[name], name
    ours = {family.name for family in families if re.fullmatch(r"clickstream_\w+(?<!_created)", family.name)}
    assert ours <= set(re.findall(r"`(clickstream_\w+?)(?:_total)?`", PAGE.read_text()))
