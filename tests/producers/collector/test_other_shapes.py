import json

from support.collector import post, start_collector, stored_events
from support.pipeline import cli, cli_json

SEGMENT = {"type": "track", "event": "Order Completed", "userId": "b", "context": {"ip": "203.0.113.9", "locale": "de"}}


def test_an_event_in_another_shape_is_no_page_view_until_it_is_mended(spawn, settings, tmp_path):
    foreign = [{"userId": "a", "event": "purchase", "revenue": 5, "writeKey": "secret"}, SEGMENT]
    ours = [
        {"userId": "c", "eventType": "play", "event": "Concert", "time": 12, "data": [1]},
        {"userId": "d", "page": "/", "type": "article"},
    ]
    reply = post(start_collector(spawn, settings), foreign + ours).body
    assert (reply["accepted"], [each["index"] for each in reply["rejected"]]) == (2, [0, 1])
    assert all("`event` in place of `eventType`" in each["message"] for each in reply["rejected"])
    assert {event.user_id: event.event_type for event in stored_events(settings)} == {"c": "play", "d": "page_view"}

    exported = cli(settings, "dlq", "export", "-").stdout
    assert "secret" not in exported
    purchase, order = map(json.loads, exported.splitlines())
    assert order.items() >= (SEGMENT | {"context": {"locale": "de"}}).items()
    purchase["eventType"] = purchase.pop("event")
    (file := tmp_path / "mended.jsonl").write_text(f"{json.dumps(purchase)}\n{json.dumps(order)}\n")
    assert cli_json(settings, "dlq", "redrive", "--from-file", file)["redriven"] == 1
    events = {event.user_id: event for event in stored_events(settings)}
    assert (sorted(events), events["a"].event_type, events["a"].revenue) == (["a", "c", "d"], "purchase", 5)
