import json
import re
import threading
from collections import Counter
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

from clickstream.admin.dead_letters import LetterFilter, export_letters, redrive, redrive_file
from clickstream.admin.plan.check import check_files
from clickstream.admin.plan.draft import draft_plan
from clickstream.admin.replay import replay
from clickstream.analytics import stats, verify, violations
from clickstream.producers.importer import ImportOptions, import_files, run
from support import ROOT, on_both_databases, wait_for
from support.bridging import bridged, drain_bridge, make_topic, produce
from support.collector import post, start_collector, stored_events
from support.pipeline import cli, cli_json, drain, drain_archive, send_raw
from support.plans import PURCHASE, planned, write_plan

TEXT = "price: must be a number"
TYPO = "eventType: is unknown, and the nearest is purchase"


def event(number, price=1, **fields):
    ids = {"eventId": f"e{number}", "userId": "ann", "timestamp": "2026-03-01T09:00:00Z"}
    return ids | {"eventType": "purchase", "properties": {"price": price}} | fields


def send(settings, events):
    for user in {each["userId"] for each in events}:
        send_raw(settings, [json.dumps(each) for each in events if each["userId"] == user], user.encode())


def rows(settings, *names, **asked):
    found = violations(settings, **asked)["violations"]
    return sorted(tuple(row[name] for name in names or ("problem", "events", "blocked")) for row in found)


def exposed(event_type, outcome):
    labels = {"event_type": event_type, "outcome": outcome}
    return REGISTRY.get_sample_value("clickstream_plan_violations_total", labels) or 0


def as_file(events):
    Path("events.jsonl").write_text("".join(json.dumps(each) + "\n" for each in events))
    return ["events.jsonl"]


@on_both_databases
def test_each_violation_in_the_topic_is_recorded_once_and_changes_no_number(settings):
    bad = {"source": "web", "version": "2.0"}
    events = [event(1), event(2, "1", **bad), event(2, "1", **bad), event(3, "2", userAgent="Googlebot/2.1", **bad)]
    events += [
        event(4, eventType="purchsae", site="other", timestamp="2026-03-02T09:00:00Z"),
        event(5, eventType="click"),
    ]
    send(with_plan := planned(settings, "block"), events)
    before = exposed("purchase", "counted"), exposed("(unknown)", "counted")
    drain(with_plan)
    drain_archive(with_plan)
    first, second = cli_json(with_plan, "plan", "report")
    hours = dict.fromkeys(("first_hour", "last_hour"), "2026-03-01T09:00:00+00:00")
    assert first == {"event_type": "purchase", "problem": TEXT, **bad, "events": 2, "blocked": 0, **hours}
    assert (second["event_type"], second["problem"], second["version"], second["events"]) == ("purchsae", TYPO, None, 1)
    assert cli_json(with_plan, "plan", "report", "--site", "other") == [second]
    assert cli_json(with_plan, "plan", "report", "--from", "2026-03-01T09:30", "--to", "2026-03-02") == [first]
    assert verify(with_plan)["ok"]
    numbers = stats(with_plan, by="event_type")
    assert numbers["totals"]["events"] == 4

    replay(with_plan, threading.Event())
    assert violations(with_plan)["violations"] == [first, second]
    assert (exposed("purchase", "counted") - before[0], exposed("(unknown)", "counted") - before[1]) == (2, 1)
    replay(settings, threading.Event())
    assert (rows(settings), stats(settings, by="event_type")) == ([], numbers)


def test_an_empty_report_does_not_pass_unchecked_history_for_right(settings):
    send(settings, [event(1, "20")])
    drain(settings)
    said = cli(planned(settings), "plan", "report")
    assert "No violation is recorded." in said.stdout
    assert "`clickstream replay` checks earlier ones" in said.stderr


def test_erasing_a_person_takes_their_violations_and_leaves_the_others(settings):
    settings, later = planned(settings), "2026-03-09T09:00:00Z"
    theirs = event(1, properties={"price": 1, "marker": 1}, userId="bob")
    send(settings, [theirs, event(2, "1", userId="bob"), event(3, "1"), event(4, "1", timestamp=later)])
    drain(settings)
    drain_archive(settings)
    assert rows(settings) == [("marker: is not in the plan", 1, 0), (TEXT, 3, 0)]
    cli(settings, "erase", "bob", "--execute")
    assert rows(settings) == [(TEXT, 2, 0)]
    assert verify(settings)["ok"]


def test_the_collector_blocks_in_each_protocol_and_a_redrive_follows_the_mending(settings, spawn):
    settings = planned(settings, "block")
    collector = start_collector(spawn, settings)

    def in_each_protocol(number, price):
        track = {"type": "track", "event": "purchase", "userId": "ann", "messageId": f"s{number}"}
        track |= {"properties": {"price": price, "revenue": 5}, "context": {"app": {"version": "2.0"}}}
        custom = {"data": {"schema": "iglu:com.example/purchase/jsonschema/1-0-0", "data": {"price": price}}}
        snowplow = {"e": "ue", "uid": "ann", "eid": f"p{number}", "ue_pr": json.dumps(custom), "co": '{"data":[{}]}'}
        return [
            post(collector, event(number, price), user_agent="Mozilla/5.0 Firefox/140.0").body,
            post(collector, {"batch": [track]}, "/v1/batch").body,
            post(collector, {"data": [snowplow]}, "/com.snowplowanalytics.snowplow/tp2").body,
        ]

    assert in_each_protocol(1, 1) == [{"accepted": 1, "rejected": []}] * 3
    assert all(not reply["accepted"] and TEXT in reply["rejected"][0]["message"] for reply in in_each_protocol(2, "1"))
    expected = [("http", 1, 1), ("segment", 1, 1), ("snowplow", 1, 1)]
    wait_for(lambda: rows(settings, "source", "events", "blocked") == expected)
    assert redrive(settings, LetterFilter()) == []

    lines = sorted(export_letters(settings, LetterFilter()), key=lambda line: json.loads(line)["eventId"])
    Path("mended.jsonl").write_text("".join([lines[0].replace('"price": "1"', '"price": 1'), *lines[1:]]))
    assert len(redrive_file(settings, Path("mended.jsonl"), LetterFilter())) == 1
    write_plan({"purchase": {}})
    assert len(redrive(settings, LetterFilter())) == 2
    stored = {
        each.event_id: (each.source, each.version, each.user_agent, each.revenue) for each in stored_events(settings)
    }
    assert [stored[f"{protocol}2"] for protocol in "esp"] == [stored[f"{protocol}1"] for protocol in "esp"]


@on_both_databases
def test_a_bridge_blocks_a_long_run_of_wrong_events_and_goes_on(settings):
    settings = planned(settings, "block")
    topic = make_topic(settings, f"{settings.topic.name}-in", partitions=1)
    produce(settings, topic, [event(number, "1") for number in range(1100)])
    drain_bridge(settings, topic)
    produce(settings, topic, [event(2000), [event(2001), event(2002, "1")]])
    drain_bridge(settings, topic)
    assert [each.event_id for each in bridged(settings)] == ["e2000"]
    assert rows(settings) == [(TEXT, 1101, 1101)]
    assert redrive(settings, LetterFilter()) == []
    write_plan({"purchase": {}})
    assert len(redrive(settings, LetterFilter())) == 1101
    assert (len(bridged(settings)), rows(settings)) == (1103, [(TEXT, 1101, 1101)])


def test_an_import_blocks_the_same_rows_by_columns_as_one_by_one(settings, monkeypatch):
    events = [event(n, "1" if n % 3 == 0 else 1, **({"userId": None} if n % 7 == 1 else {})) for n in range(300)]
    files, wrong = as_file(events), [n + 1 for n in range(300) if n % 3 == 0 and n % 7 != 1]
    assert import_files(planned(settings), files, ImportOptions(dry_run=True)).rejected == 43
    settings, calls, convert = planned(settings, "block"), [], run.convert_columns
    monkeypatch.setattr(run, "convert_columns", lambda *given: calls.append(1) or convert(*given))
    fast = import_files(settings, files)
    monkeypatch.setattr(run, "fits_columns", lambda *_: False)
    plain = import_files(settings, files, ImportOptions(dry_run=True))
    assert calls and fast.rejects_file.read_text() == plain.rejects_file.read_text()
    rejected = map(json.loads, fast.rejects_file.read_text().splitlines())
    assert [row["line"] for row in rejected if TEXT in row["reason"]] == wrong
    assert Counter(each.properties["price"] for each in stored_events(settings)) == {1: 300 - 43 - len(wrong)}
    assert rows(settings) == [(TEXT, len(wrong), len(wrong))]


def test_a_draft_allows_its_archive_and_has_no_value_of_it(settings):
    def nested(user):
        return {"items": [{"sku": "secret"}], "votes": {user: 1}, "secret@x.example": 1, "context": {"os": 1}}

    events = [
        event(n, userId=f"secret{'x' * n}", eventType="vote", properties=nested(f"secret{'x' * n}")) for n in range(3)
    ]
    events += [event(3, "secret"), event(4, 2.5, revenue=3), event(5, properties={"price": 1, "revenue": "3"})]
    names = ("Purchase", "cart/add", "../up", ".hidden", "x" * 300, "con", "größe", "signup")
    events += [event(10 + n, eventType=name) for n, name in enumerate(names)]
    send(settings, [*events, event(30, eventType="secret@x.example")])
    drain_archive(settings)
    folder = write_plan({"signup": PURCHASE})
    report = draft_plan(settings, folder)
    texts = {file.name: file.read_text() for file in folder.iterdir()}
    assert len({name.lower() for name in texts}) == 10 and "secret" not in str(texts)
    assert json.loads(texts["signup.json"]) == PURCHASE
    assert report["types"][0]["mixed_types"] == ["price"]
    with_plan = settings.replace(tracking_plan={"path": folder})
    assert check_files(with_plan, as_file(events), ImportOptions())["ok"]
    wrong = event(1, eventType="vote", properties={"items": [{"sku": 1}]})
    found = check_files(with_plan, as_file([wrong]), ImportOptions())["violations"]
    assert {row["problem"] for row in found} == {"items[].sku: must be text", "votes: is missing"}
    assert "Wrote 0 file(s)" in cli(settings, "plan", "draft", folder).stdout


@pytest.mark.parametrize("command", ["collect --port 0 --workers 2", "work metrics", "import events.jsonl", "up"])
def test_a_broken_plan_stops_the_start(settings, command):
    as_file([event(1)])
    done = cli(planned(settings, files={"purchase": b"{"}), *command.split(), status=1)
    assert "purchase.json is not JSON" in done.stderr


@pytest.mark.slow
def test_the_examples_in_the_docs_work(offline):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tracking-plan.md").read_text(), re.DOTALL)
    files = {"json": "plan/purchase.json", "toml": "clickstream.toml", "jsonl": "events.jsonl"}
    Path("plan").mkdir()
    for language, text in blocks:
        if language == "python":
            exec(text, {})
        elif language == "console":
            command, *output = text.splitlines()
            assert cli(offline, *command.split()[2:], status=1, cwd=".").stdout.splitlines()[-len(output) :] == output
        else:
            Path(files[language]).write_text(text)
    assert {language for language, _ in blocks} == {*files, "python", "console"}
    as_file([event(1)])
    assert cli_json(offline, "plan", "check", "events.jsonl", cwd=".")["ok"]
    assert not offline.data_dir.exists()


CELLS = {
    "price": {"type": "number"},
    "seats": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "stars": {"enum": [1, 2, 3]},
    "gift": {"type": "boolean"},
    "tags": {"type": "array"},
    "zip": {"type": ["string", "number"]},
}


@pytest.mark.parametrize("mode", ["warn", "block"])
def test_a_csv_cell_has_the_type_that_the_plan_gives_it(settings, mode):
    rows = ['purchase;1.234;2;3;TRUE;["a"];01067', "purchase;19,9;NULL;;false;;", "click;5;;;;;", "purchase;ABC1;;;;;"]
    lines = [f"ann;2026-03-01T09:0{n}:00Z;{row}\n" for n, row in enumerate(rows)]
    Path("a.csv").write_text("".join([f"user;time;event;{';'.join(CELLS)}\n", *lines]))
    with_plan = planned(settings, mode, {"purchase": {"properties": CELLS}})
    (wrong,) = check_files(with_plan, ["a.csv"], ImportOptions())["examples"]
    assert wrong["line"] == 5 and wrong["reason"].endswith(TEXT)
    import_files(with_plan, ["a.csv"])
    assert [json.dumps(each.properties) for each in stored_events(settings)] == [
        '{"price": 1234, "seats": 2, "stars": 3, "gift": true, "tags": ["a"], "zip": "01067"}',
        '{"price": 19.9, "gift": false}',
        '{"price": "5"}',
        *['{"price": "ABC1"}'] * (mode == "warn"),
    ]
    import_files(settings, ["a.csv"])
    assert len({each.event_id for each in stored_events(settings)}) == 4


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_csv_cell_gets_its_type_in_any_encoding(offline, encoding):
    Path("a.csv").write_text("user,time,event,price\nzoë,2026-03-01,purchase,19.9\n", encoding)
    report = check_files(planned(offline), ["a.csv"], ImportOptions())
    assert (report["events"], report["wrong"]) == (1, 0)


def test_a_csv_number_that_could_be_two_is_not_guessed(offline):
    Path("a.csv").write_text("user,time,event,price\nann,2026-03-01,purchase,1.234\n")
    assert "the column price '1.234'" in cli(planned(offline), "plan", "check", "a.csv", status=1).stderr
    cli(planned(offline), "plan", "check", "a.csv", "--decimal", "point")
