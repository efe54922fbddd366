import json
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

from clickstream.admin.doctor import doctor
from clickstream.common import Settings, load_settings
from clickstream.common.settings.sources import flatten, read_file
from support import on_both_databases, wait_for
from support.pipeline import cli, cli_json, drain, expire, send_raw

CLICK = json.dumps({"page": "/", "timestamp": 1_767_268_800_000}).encode()


def test_init_writes_every_setting_and_changes_none():
    cli(Settings(), "init")
    assert load_settings().model_dump() == Settings().model_dump()
    file = Path("clickstream.toml")
    file.write_text(re.sub(r"(?m)^# (\w+ = )", r"\1", file.read_text()))
    assert load_settings().exclude[0].version == "2.4.1"
    missing = dict(flatten(Settings().model_dump())).keys() - dict(flatten(read_file(None))).keys()
    assert not missing
    assert "exists already" in cli(Settings(), "init", status=1).stderr


def test_config_gives_each_source_and_no_secret():
    Path("clickstream.toml").write_text(
        'timezone = "Asia/Tokyo"\ncurrency = "EUR"\nstore.url = "postgresql://a:hunter2@db/x"\n'
        'archive.storage.AWS_SECRET_ACCESS_KEY = "hunter2"\ndashboard.password = "hunter2"\nvisitor_key = "hunter2"\n'
        '[kafka.client]\n"sasl.username" = "me"\n"sasl.password" = "hunter2"\n"ssl.key.pem" = "hunter2"\n'
    )
    rows = {row["key"]: (row["value"], row["source"]) for row in cli_json(Settings(currency="JPY"), "config")}
    assert [rows[key] for key in ("timezone", "currency", "topic.retention", "kafka.client.sasl.username")] == [
        ("Asia/Tokyo", "clickstream.toml"),
        ("JPY", "environment"),
        ("7d", "default"),
        ("me", "clickstream.toml"),
    ]
    assert "hunter2" not in str(rows) + cli(Settings(), "config").stdout


@on_both_databases
def test_migrate_check_changes_nothing(offline):
    for _ in range(2):
        assert cli_json(offline, "migrate", "--check", status=1)["version"] == 0
    cli(offline, "migrate")
    cli(offline, "migrate", "--check")


def test_the_shell_completes_commands():
    words = {"_CLICKSTREAM_COMPLETE": "complete_bash", "COMP_WORDS": "clickstream dlq red", "COMP_CWORD": "2"}
    program = Path(sys.executable).with_name("clickstream")
    assert subprocess.run([program], env=words, capture_output=True, text=True).stdout.split() == ["redrive"]


def faults(settings):
    found = [finding for finding in doctor(settings) if finding.status != "ok" and finding.check != "disk"]
    return {finding.check: f"{finding.status}: {finding.detail} {finding.remedy}" for finding in found}


@on_both_databases
def test_doctor_passes_a_sound_pipeline(settings, spawn):
    assert "clickstream migrate" in faults(settings)["store"]
    send_raw(settings, [CLICK])
    assert "work archive" in faults(settings)["archive"]
    workers = [spawn(settings, "work", group) for group in ("metrics", "archive")]
    wait_for(lambda: all("Reading partitions" in worker.log() for worker in workers))
    assert faults(settings) == {}
    assert cli_json(settings, "doctor")["ok"]


def test_doctor_names_each_fault_and_its_remedy(settings):
    drain(settings)
    assert "has no worker" in faults(settings)["lag"]
    now = int(time.time()) * 1000
    send_raw(settings, [CLICK], key=b"a", partition=1, timestamp=now - 5 * 86_400_000)
    send_raw(settings, [CLICK], timestamp=now + 1_800_000)
    found = faults(settings.replace(topic={"retention": "8d"}, session_gap="1h"))
    assert "topics apply" in found["topics"]
    assert "murmur2_random" in found["partitioner"]
    assert "clickstream replay" in found["store"]
    assert "NTP" in found["clock"]
    assert re.match("failed: .* 71% of retention", found["lag"])
    expire(settings)
    assert "--skip-lost" in cli(settings, "doctor", status=1).stdout


def test_doctor_goes_on_without_kafka(offline):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        findings = doctor(offline.replace(kafka={"bootstrap_servers": f"127.0.0.1:{closed.getsockname()[1]}"}))
    statuses = {finding.check: finding.status for finding in findings}
    assert (statuses["kafka"], statuses["lag"], "disk" in statuses) == ("failed", "skipped", True)
