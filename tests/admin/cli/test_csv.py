import csv
import io
import json
from random import Random

import pytest
from typer.testing import CliRunner

from clickstream.admin.cli import app, options
from clickstream.consumers.metrics.projection import MetricsProjection
from clickstream.consumers.store import Store
from clickstream.producers import ClickProducer
from clickstream.schemas import ClickEvent
from support import oracle
from support.archive import batch, write_archive
from support.people import START
from support.pipeline import drain, drain_archive, send_raw

FORMULA = '=1+1,"x"\r\nmore'


def runner(settings, monkeypatch):
    monkeypatch.setattr(options, "load_settings", lambda file: settings)

    def run(*arguments, status=0):
        done = CliRunner().invoke(app, [*arguments, "--csv"], catch_exceptions=False)
        assert done.exit_code == status, done.stderr
        # Only what is not in quotes is read as a number.
        heading, *rows = csv.reader(io.StringIO(done.stdout_bytes.decode(), newline=""), quoting=csv.QUOTE_NONNUMERIC)
        return heading, [dict(zip(heading, row, strict=True)) for row in rows], done.stderr

    return run


@pytest.mark.slow
def test_each_query_gives_one_table_of_exact_numbers_and_inert_text(offline, monkeypatch):
    blank = dict.fromkeys(oracle.random_event(Random(0), 0)) | {"site": "default", "event_type": "page_view"}
    events = [
        *({"user_id": user, "url": "https://shop.example/a"} for user in ("-5", "bob", "cy")),
        {"user_id": "-5", "event_type": "identify", "properties": json.dumps({"plan": "@pro"})},
        {"user_id": "-5", "event_type": FORMULA, "revenue": -12_345_678},
    ]
    log = [blank | {"event_id": f"e{n}", "timestamp": START + n * 1000} | event for n, event in enumerate(events)]
    write_archive(offline, log)
    with Store(offline) as store:
        MetricsProjection(offline, store).apply(*batch({}, log))
    run, refund = runner(offline, monkeypatch), -1234.5678

    def columns(arguments, *names):
        return [tuple(row[name] for name in names) for row in run(*arguments.split("|"))[1]]

    for command in ("stats", "explore"):
        assert columns(command, "events", "revenue") == [(5, refund)]
        assert columns(f"{command}|--every|day", "start", "events") == [("2025-10-01T00:00:00+00:00", 5)]
        _, rows, notes = run(command, "--by", "event_type", "--every", "day")
        assert {row["event_type"]: row["events"] for row in rows} == {"page_view": 3, "identify": 1, f"'{FORMULA}": 1}
        assert "All sites, all time, UTC" in notes
    assert columns("explore|--from|2025-10-01|--to|2025-10-02|--compare", "previous.users", "change.users") == [(0, 3)]
    assert columns("funnel|/a|identify", "step", "rate") == [("/a", 1), ("identify", 1 / 3)]
    assert columns("funnel|/a|identify|--by|site", "site", "users") == [("default", 3), ("default", 1)]
    assert columns("funnel|/a|identify|--dropped|1", "person_id") == [("cy",), ("bob",)]
    assert columns("people|--limit|1", "person_id", "revenue", "traits.plan") == [("'-5", refund, "'@pro")]
    assert columns("paths|/a", "value", "share") == [("(exit)", 2 / 3), (f"'{FORMULA}", 1 / 3)]
    assert columns("paths|identify|--before|--value|/a", "person_id") == [("'-5",)]
    retention = "retention|--start|/a|--return|identify|--periods|1"
    assert columns(retention, "cohort", "period", "rate") == [("2025-09-29", 0, 1 / 3), ("2025-09-29", 1, 0)]
    assert columns(f"{retention}|--cohort|2025-09-29|--later|0", "person_id") == [("'-5",)]
    assert columns("journey|bob", "page", "properties", "session.events") == [("/a", "{}", 1)]
    query = """SELECT -1 AS "=a", '-1' AS b, NULL AS c, [1, 2] AS d, true AS e, '\uff1dx' AS f"""
    assert run("sql", query)[1] == [{"'=a": -1, "b": "'-1", "c": "", "d": "[1, 2]", "e": "true", "f": "'\uff1dx"}]

    # With no rows, there is still a heading.
    for arguments in ("explore --by page", "funnel /a --by page", "people", "paths /a", "retention", "journey bob"):
        heading, rows, notes = run(*arguments.split(), "--from", "2025-11-01")
        assert (len(heading) > 3, rows) == (True, []) and "in this period" in notes
    assert run("sql", "SELECT 1 AS n WHERE false")[:2] == (["n"], [])
    assert run("plan", "report")[0][:2] == ["event_type", "problem"]
    assert "--json" in CliRunner().invoke(app, ["--json", "stats", "--csv"]).stderr


def test_the_pipelines_tables(settings, monkeypatch):
    send_raw(settings, [b"garbage"])
    with ClickProducer(settings) as producer:
        for user in ("ann", "ann", "bob"):
            producer.send(ClickEvent(user_id=user, url="/a"))
    drain(settings)
    drain_archive(settings)
    run = runner(settings, monkeypatch)

    def column(arguments, name):
        return [row[name] for row in run(*arguments.split())[1]]

    assert settings.topic.name in column("topics list", "name")
    assert sum(column("topics describe", "records")) == 4
    assert len(set(column("groups list", "group"))) >= 2
    assert sum(column("groups describe metrics", "offset")) == 4
    assert sum(column("offsets reset metrics --to-earliest", "reread")) == 4
    assert column("dlq list", "resolved") == ["false"]
    assert column("tables build", "name") == column("tables list", "name") == ["events", "sessions", "people"]
    assert column("erase ann", "events") == [2]
    _, differences, words = run("verify")
    assert not differences and "All agree" in words
