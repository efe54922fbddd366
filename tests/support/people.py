"""Seeded traffic of people who sign in, with each event's meaning worked out by plain loops."""

import json
from collections import defaultdict
from datetime import UTC, datetime
from math import inf

from support import oracle
from support.oracle import HOUR, MINUTE, NONE

# Berlin's clocks go back on 25 October, and Lord Howe's go forward half an hour on 4 October.
START = int(datetime(2025, 10, 1, tzinfo=UTC).timestamp() * 1000)
DAYS = 32

STEPS = {
    **{kind: lambda e, kind=kind: e["event_type"] == kind for kind in oracle.TYPES},
    "/a": lambda e: (e["event_type"], e["page"]) == ("page_view", "/a"),
    "/a*": lambda e: e["event_type"] == "page_view" and e["page"].startswith("/a"),
    "c*k": lambda e: e["event_type"] == "click",
    "purchase where properties.plan=pro and country!=JP": lambda e: (
        (e["event_type"], e["properties.plan"]) == ("purchase", "pro") and e["country"] != "JP"
    ),
}


def amount(event):
    return 0 if event["currency"] == "EUR" else (event["revenue"] or 0) / 10_000


def traffic(random, visits=700, days=None, devices=150, users=60):
    """Few users, ids and instants, so that sign-ins, shared devices, duplicates and ties are all common."""
    log = []
    for _ in range(visits):
        device, user = f"d{random.randrange(devices)}", f"u{random.randrange(users)}"
        site = random.choice(("default", "default", "blog"))
        day = random.choice(days or (random.randrange(DAYS), random.randrange(DAYS), 3, 25))
        now = START + day * 24 * HOUR + random.choice((-1, 0, 1, 15, random.randrange(24))) * HOUR
        ids = random.choice([(device, device)] * 6 + [(user, device), (user, None), (user, "u1")])
        for _ in range(random.randrange(1, 9)):
            now += random.choice((0, 0, 1, MINUTE, 10 * MINUTE, 30 * MINUTE, 30 * MINUTE + 1))
            ids = random.choices((ids, (user, device), (device, device)), (30, 4, 1))[0]
            plan = random.choice(({}, {"plan": "pro"}, {"plan": "free"}))
            event = oracle.random_event(random, now) | {"site": site, "user_id": ids[0], "anonymous_id": ids[1]}
            event |= {"properties": json.dumps(plan) if plan else None, "partition": int(ids[0][1:]) % 3}
            log.append(event)
            while random.random() < 0.15:  # A copy, which may say something else, near the edge of the rule.
                shift = random.choice((0, 0, -1, 1, -2, 2)) * HOUR + random.choice((0, 20 * MINUTE))
                event = event | {"timestamp": event["timestamp"] + shift, "event_type": random.choice(oracle.TYPES)}
                log.append(event)
    random.shuffle(log)
    return log


def understood(log):
    """The events that count, in order, each with its `person`, `session` and dimensions."""
    owners, hours, events, visits = {}, defaultdict(set), [], defaultdict(list)
    for event in sorted(log, key=lambda event: (event["timestamp"], event["user_id"])):
        if event["anonymous_id"] not in (None, event["user_id"]):
            owners.setdefault((event["site"], event["anonymous_id"]), event["user_id"])
    for event in log:
        site, user, hour = event["site"], event["user_id"], event["timestamp"] // HOUR
        seen = hours[site, user, event["event_id"]]
        if not seen & {hour - 1, hour, hour + 1} and event["user_agent"] != oracle.GOOGLEBOT:
            person = owners.get((site, user), user) if user == event["anonymous_id"] else user
            plan = json.loads(event["properties"] or "{}").get("plan", NONE)
            events.append(event | {"person": (site, person), "page": oracle.URLS[event["url"]][0]})
            events[-1]["properties.plan"] = plan
        seen.add(hour)
    events.sort(key=lambda event: (event["timestamp"], event["partition"]))
    for run, session in oracle.sessions_of(events):
        for event in session:
            event |= {"session": session, "session_user": run[0]["user_id"]}
        visits[run[0]["person"]].append((session[0]["timestamp"], run[0]["partition"], session))
    plans = {e["person"]: e["properties.plan"] for e in events if e["event_type"] == "identify" and e["properties"]}
    visits = {person: [visit[2] for visit in sorted(found, key=lambda v: v[:2])] for person, found in visits.items()}
    latest_first = sorted(events, key=_began, reverse=True)
    firsts = {event["person"]: _began(event) for event in latest_first if event["event_type"] not in oracle.PASSIVE}
    return [
        event
        | oracle._dimensions(event["session"])
        | _touches(event, visits.get(event["person"], []))
        | {"traits.plan": plans.get(event["person"], NONE)}
        | {"visitor": "returning" if _began(event) > firsts.get(event["person"], inf) else "new"}
        for event in events
    ]


def _began(event):
    return event["session"][0]["timestamp"]


def _touches(event, sessions):
    viewed = [
        (session[0]["timestamp"], oracle._dimensions(session))
        for session in sessions
        if any(each["event_type"] == "page_view" for each in session)
    ]
    first = viewed[0][1] if viewed else {}
    recent = [found for at, found in viewed if 0 <= event["timestamp"] - at <= 30 * 24 * HOUR]
    last = next((found for found in reversed(recent) if found["channel"] != "Direct"), {"channel": "Direct"})
    touches = {"first": first, "last": last}.items()
    return {
        f"{key}.{name}": found.get(name, NONE) for key, found in touches for name in ("channel", "referrer", "country")
    }
