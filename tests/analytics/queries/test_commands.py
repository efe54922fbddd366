import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from clickstream.admin.cli import app, options, output
from support.pipeline import cli

HOSTILE = "\x1b[2J[bold]x[/]"


@pytest.fixture
def settings(archived):
    return archived(
        {"url": "https://shop.example/a", "element": HOSTILE, "properties": json.dumps({"k": HOSTILE})},
        {"event_type": HOSTILE},
        {"url": "https://shop.example/a", "user_id": "bob"},
    )


def test_each_command_prints_json_and_tables_of_plain_text(settings, monkeypatch):
    monkeypatch.setattr(options, "load_settings", lambda file: settings)
    monkeypatch.setattr(output.console, "width", 200)

    def run(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    report = json.loads(run("funnel", "/a", HOSTILE, "--window", "59s", "--json"))
    assert [(step["step"], step["users"]) for step in report["steps"]] == [("/a", 2), (HOSTILE, 0)]
    assert json.loads(run("sql", "SELECT count(*) AS n FROM events", "--from", "2025-10-01T00:01", "--json")) == [
        {"n": 2}
    ]
    assert "2025-10-01" in run("retention", "--every", "day")
    assert run("export", "out.csv", "--where", "page=/a") == "Wrote 2 event(s) to out.csv.\n"
    for arguments in (
        ("funnel", "/a", HOSTILE, "--by", "element"),
        ("journey", "ann"),
        ("paths", "/a"),
        ("paths", HOSTILE, "--before"),
        ("explore", "--by", "properties.k", "--every", "hour"),
        ("sql", "PIVOT (SELECT element FROM events) ON element USING min(element)"),
    ):
        shown = run(*arguments)
        assert "\\x1b[2J[bold]x[/]" in shown and "\x1b[2J" not in shown


def test_a_wrong_step_is_wrong_usage(settings):
    done = cli(settings, "funnel", "/a", "buy", "--json", status=2)
    assert "'page_view'" in done.stderr and "\x1b[2J" not in done.stderr and not done.stdout


def test_stats_does_not_load_the_query_engine():
    script = "import sys; from clickstream.analytics import stats; print({'duckdb', 'deltalake'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
