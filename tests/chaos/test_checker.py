import subprocess
import sys
from copy import deepcopy
from operator import setitem

import pytest

from support import ROOT, oracle

from .checker import ATTEMPTS, DAMAGED, DEAD_LETTERS, EMITTED, FIELDS, GROUPS, POISON, TOPIC, card_of, check

EPOCH = "1970-01-01T00:00:00+00:00"


def event(name, **fields):
    return dict.fromkeys(FIELDS) | {"event_id": name, "user_id": "ann", "timestamp": 0, "event_type": "click"} | fields


def send(name, outcome, via="collector-1", **more):
    return {"via": via, "topic": TOPIC, "event": event(name), "outcome": outcome, **more}


def record(offset, found):
    return {"position": [0, offset], "key": "ann", "headers": {}, "event": found, "value": None}


def letter(group, value, found=None):
    headers = {"dlq-group": group, "dlq-partition": "0", "dlq-offset": "4", "dlq-attempts": str(ATTEMPTS)}
    return {"headers": headers, "key": "ann", "value": value, "event": found}


def stats_of(events, duplicates):
    """For so many clicks of Ann's at one instant."""
    session = {"events": events, "sessions": 1, "revenue": 0}
    totals = session | {"start": EPOCH, "visitors": 1, "duplicates": duplicates}
    stats = {grain: [dict(totals)] for grain in ("minute", "hour", "day")}
    for name, value in {"page": "(none)", "event_type": "click", "element": "(none)", "source": "(none)"}.items():
        stats[name] = [{"value": value, "events": events, "revenue": 0}]
    of_sessions = f"entry_page exit_page referrer channel {' '.join(oracle.TAGS)} country browser os device"
    stats |= {name: [session | {"value": "(none)"}] for name in of_sessions.split()}
    sums = {"nowhere": 0, "click": events}
    return stats | {"aggregate": [{"start": EPOCH, "value": v, "events": events, "sum": n} for v, n in sums.items()]}


def tables_of(names, stands_for):
    """For these clicks of Ann's at one instant."""
    rows = {
        "events": [[name, None, "ann", "ann", 0, 0, "(none)", 0] for name in names],
        "sessions": [[None, "ann", 0, 0, len(names), 0, "(none)", "(none)"]],
        "people": [[None, "ann", 0, 0, len(names), 0]],
    }
    return {name: {"stands_for": stands_for and list(stands_for), "rows": found} for name, found in rows.items()}


def rows_of(evidence, name, reading=0):
    return evidence["tables"][reading][1][name]["rows"]


def sound_run():
    """With all that is allowed: a copy, unknown sends that are absent or late, and repeated effects.

    Kafka has lost `b`, whose offset the poison then took.
    """
    poison = event("poison", title=POISON)
    history = [send("late", "unknown"), send("a", "acknowledged"), send("absent", "unknown"), send("full", "failed")]
    history += [send("b", "acknowledged", "producer", position=[0, 1]), send("bad", "rejected")]
    history += [send("poison", "acknowledged") | {"event": poison}]
    history += [send("order", "unknown", "outbox"), send("undone", "unknown", "outbox")]
    log = [record(n, found) for n, found in enumerate([event("a"), dict(poison), event("a"), event("late")])]
    log.append(record(5, event("order")))
    handled, cut_off = ["a", "b", "late", "order"], record(1, event("b"))
    emitted = [record(0, event(f"for-{e}", correlation_id=e, title=str(n))) for n, e in enumerate(handled, 1)]
    letters = [*(letter(group, "junk") for group in [*GROUPS.values()] * 2), letter("collector", '"bad"')]
    apart = record(0, event("b")) | {"is_apart": True}
    timers = [[f"after-{name}", name, 4, False] for name in handled]
    cards = {}
    for name in ("a", "b", "poison", "late", "order"):
        cards.setdefault(card_of(name), {"handled": [], "fired": []})["handled"].append(name)
    return history, {
        "topics": {
            TOPIC: [*log[:4], record(4, None) | {"headers": {DAMAGED: "yes"}, "value": "junk"}, log[4]],
            DEAD_LETTERS: [*letters, letter(GROUPS["handler"], None, dict(poison))],
            EMITTED: emitted + deepcopy(emitted),
        },
        "lost_tail": {"from": [[0, 1]], "records": deepcopy([log[0], cut_off]), "stats": stats_of(2, 0)},
        "stats": {"stats": stats_of(5, 1)},
        "archive": [{"page": "(none)", "is_apart": False} | row for row in deepcopy([*log, apart])],
        "tables": [("before", tables_of("ab", "aba")), ("after", tables_of([*handled, "poison"], None))],
        "queries": [
            ("before", [{"value": "(none)", "users": 1, "sessions": 1, "page_views": 0, "events": 5, "revenue": 0}])
        ],
        "states": {"ann": handled},
        "timers": {"ann": [*timers, ["idle", "b", 2, False], ["idle", "order", 4, False]]},
        "cards": cards,
        "orders": ["order"],
        "calls": [[name, f"key-{name}"] for name in handled * 2],
        "deaths": ["poison"] * ATTEMPTS,
    }


DOCTORINGS = [
    ("lost", lambda h, e: h[2].update(outcome="acknowledged")),
    ("lost", lambda h, e: h[4].update(position=[0, 7])),
    ("lost", lambda h, e: h.append(send("c", "acknowledged") | {"topic": "new"})),
    ("refused but stored", lambda h, e: h[0].update(outcome="failed")),
    ("written twice", lambda h, e: h[1].update(via="producer")),
    ("out of order", lambda h, e: h[0].update(outcome="acknowledged")),
    ("never sent", lambda h, e: h.pop(0)),
    ("never sent", lambda h, e: h[1]["event"].update(country="DE")),
    ("never sent", lambda h, e: e["topics"][TOPIC][4]["headers"].clear()),
    ("no dead letter", lambda h, e: e["topics"][DEAD_LETTERS].pop()),
    ("no dead letter", lambda h, e: e["topics"][DEAD_LETTERS].pop(-2)),
    ("no dead letter", lambda h, e: e["topics"].update({DEAD_LETTERS: e["topics"][DEAD_LETTERS][len(GROUPS) + 1 :]})),
    ("wrong dead letter", lambda h, e: e["topics"][DEAD_LETTERS][0].update(value="other")),
    ("counted twice", lambda h, e: e["stats"]["stats"]["minute"][0].update(events=6)),
    ("wrong number", lambda h, e: e["stats"]["stats"]["day"][0].update(revenue=0.0001)),
    ("wrong number", lambda h, e: e["stats"]["stats"]["channel"].clear()),
    ("not archived", lambda h, e: e["archive"].pop(2)),
    ("archived twice", lambda h, e: e["archive"].append(e["archive"][0])),
    ("archived wrongly", lambda h, e: e["archive"][0]["event"].update(timestamp=1)),
    ("archived wrongly", lambda h, e: e["archive"][0].update(page="/")),
    ("wrong table", lambda h, e: rows_of(e, "events").pop()),
    ("wrong table", lambda h, e: rows_of(e, "events").append(rows_of(e, "events")[0])),
    ("wrong table", lambda h, e: setitem(rows_of(e, "events")[0], 3, "bob")),
    ("wrong table", lambda h, e: setitem(rows_of(e, "sessions")[0], 5, 1)),
    ("wrong table", lambda h, e: rows_of(e, "people", 1).clear()),
    ("wrong table", lambda h, e: e["tables"][0][1]["sessions"]["stands_for"].append("late")),
    ("wrong table", lambda h, e: e["tables"][0][1]["events"].update(stands_for=None)),
    ("wrong query", lambda h, e: e["queries"][0][1][0].update(events=2)),
    ("wrong query", lambda h, e: e["queries"][0][1][0].update(revenue=0.0001)),
    ("wrong query", lambda h, e: e["queries"][0][1].clear()),
    ("handled twice", lambda h, e: e["states"]["ann"].append("a")),
    ("not handled", lambda h, e: e["states"].clear()),
    ("handled out of order", lambda h, e: e["states"]["ann"].reverse()),
    ("handled twice", lambda h, e: e["cards"][card_of("a")]["handled"].append("a")),
    ("not handled", lambda h, e: e["cards"].pop(card_of("b"))),
    ("timer fired twice", lambda h, e: e["cards"][card_of("a")]["fired"].append("after-a")),
    ("wrong emission", lambda h, e: e["topics"][EMITTED].clear()),
    ("wrong emission", lambda h, e: e["topics"][EMITTED][0]["event"].update(event_id="unstable")),
    ("wrong outside call", lambda h, e: e["calls"].clear()),
    ("wrong outside call", lambda h, e: e["calls"].append(["a", "another key"])),
    ("wrong number", lambda h, e: e["lost_tail"]["stats"]["day"][0].update(events=1)),
    ("not archived", lambda h, e: e["archive"].pop()),
    ("wrong aggregate", lambda h, e: e["stats"]["stats"]["aggregate"][0].update(sum=0.0001)),
    ("wrong aggregate", lambda h, e: e["stats"]["stats"]["aggregate"][1].update(events=6)),
    ("wrong aggregate", lambda h, e: e["lost_tail"]["stats"]["aggregate"].clear()),
    ("wrong dead letter", lambda h, e: e["topics"][DEAD_LETTERS].append(letter(GROUPS["handler"], None, event("a")))),
    ("wrong attempts", lambda h, e: e["deaths"].pop()),
    ("wrong attempts", lambda h, e: e["deaths"].extend(["poison"] * 3)),
    ("wrong attempts", lambda h, e: e["topics"][DEAD_LETTERS][-1]["headers"].update({"dlq-attempts": "1"})),
    ("committed but not published", lambda h, e: e["orders"].append("undone")),
    ("published but not committed", lambda h, e: e["orders"].clear()),
    ("timer lost", lambda h, e: e["timers"]["ann"].pop(0)),
    ("timer lost", lambda h, e: e["timers"]["ann"].pop()),
    ("timer fired twice", lambda h, e: e["timers"]["ann"].append(["idle", "b", 2, False])),
    ("wrong timer", lambda h, e: e["timers"]["ann"].append(["idle", "a", 2, False])),
    ("wrong timer", lambda h, e: e["timers"]["ann"].append(["idle", "a", 1, True])),
]


def test_what_the_docs_allow_is_no_anomaly():
    assert check(*sound_run()) == {}


@pytest.mark.parametrize(("kind", "doctor"), DOCTORINGS)
def test_a_doctored_run_shows_that_anomaly_and_no_other(kind, doctor):
    doctor(*(run := sound_run()))
    assert list(check(*run)) == [kind]


def test_the_checker_loads_nothing_of_the_product():
    script = (
        "import sys, chaos.checker, chaos.evidence; print([m for m in sys.modules if 'clickstream' in m.split('.')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "tests", text=True) == "[]\n"
