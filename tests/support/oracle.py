"""The definitions in docs/definitions.md as plain loops. It imports nothing from the product.

Events are dicts in log order. URLs, referrers and user agents come from the tables here, which
state their dimensions outright.
"""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

NONE = "(none)"
MINUTE, HOUR = 60_000, 3_600_000

TAGS = ("utm_source", "utm_medium", "utm_campaign", "utm_term", "utm_content")
UNTAGGED = (NONE,) * len(TAGS)
TAGGED = "https://shop.example/a?utm_source=letter&utm_medium=email&utm_campaign=a+b&utm_term=tea%21&utm_content=top"
# The page, and then the tags.
URLS = {
    None: (NONE, *UNTAGGED),
    "https://shop.example": ("/", *UNTAGGED),
    "https://shop.example/a?x=1#top": ("/a", *UNTAGGED),
    "https://shop.example/app#/cart?step=2": ("/app#/cart", *UNTAGGED),
    "https://shop.example/caf\u00e9": ("/caf\u00e9", *UNTAGGED),
    TAGGED: ("/a", "letter", "email", "a b", "tea!", "top"),
}
# referrer, channel when the URL names no medium
REFERRERS = {
    None: (NONE, "Direct"),
    "https://www.google.com/": ("www.google.com", "Organic Search"),
    "https://blog.example/post": ("blog.example", "Referral"),
    "https://pay.example/done": (NONE, "Direct"),
}
IGNORED_REFERRERS = ("pay.example",)
FIREFOX = "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:128.0) Gecko/20100101 Firefox/128.0"
IPHONE = (
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_0 like Mac OS X) AppleWebKit/605.1.15 "
    "(KHTML, like Gecko) Version/17.0 Mobile/15E148 Safari/604.1"
)
GOOGLEBOT = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
AGENTS = {
    None: (NONE, NONE, NONE),
    FIREFOX: ("Firefox", "Windows", "Desktop"),
    IPHONE: ("Mobile Safari", "iOS", "Mobile"),
    GOOGLEBOT: ("Googlebot", "Other", "Bot"),
}
TYPES = ("page_view", "page_view", "click", "purchase", "identify", "page_ping")
PASSIVE = ("identify", "alias", "group", "page_ping")


def random_event(random, timestamp, users=50, ids=10**9):
    return {
        "event_id": f"e{random.randrange(ids)}",
        "user_id": f"u{random.randrange(users)}",
        "timestamp": timestamp,
        "event_type": random.choice(TYPES),
        "site": random.choice(("default", "default", "blog")),
        "source": random.choice(("web", "app")),
        "url": random.choice(list(URLS)),
        "referrer": random.choice(list(REFERRERS)),
        "user_agent": random.choice((None, FIREFOX, FIREFOX, IPHONE, IPHONE, GOOGLEBOT)),
        "element": random.choice((None, "buy")),
        "country": random.choice((None, "DE", "JP")),
        "revenue": random.choice((None, None, 1, 199_900, -50_000)),
        "currency": random.choice((None, "USD", "EUR")),
    }


def signing_in(random, event, browsers=3):
    """The event as a visitor's, a signed-in user's or a server's. With one browser, everyone has one anonymous id."""
    browser = f"b{random.randrange(browsers)}"
    anonymous = {"user_id": browser, "anonymous_id": random.choice((browser, browser, None))}
    alias = {"anonymous_id": "u0"}
    return event | random.choices((anonymous, {"anonymous_id": browser}, {}, alias), (10, 8, 2, 1))[0]


def is_signed_in(event):
    return event.get("anonymous_id") not in (None, event["user_id"])


def sessions_of(events, gap=30 * MINUTE):
    """From counted events in log order: each session's own run, and all of its events in order."""
    runs = []
    for event in sorted(events, key=lambda event: (_user(event), event["timestamp"])):
        if not runs or _user(runs[-1][-1]) != _user(event) or event["timestamp"] - runs[-1][-1]["timestamp"] > gap:
            runs.append([])
        runs[-1].append(event)
    of_browser, anonymous, sessions = defaultdict(list), [], []
    for run in runs:
        if sign_ins := [(event["timestamp"], event["anonymous_id"]) for event in run if is_signed_in(event)]:
            sessions.append((run, []))
            of_browser[run[0]["site"], min(sign_ins)[1]].append(sessions[-1])
        else:
            anonymous.append(run)
    for run in anonymous:
        start, end = run[0]["timestamp"], run[-1]["timestamp"]
        near = [
            (other[0]["timestamp"], other[0]["user_id"], other[0].get("partition", 0), taken)
            for other, taken in of_browser[run[0]["site"], run[0]["user_id"]]
            if other[0]["timestamp"] - gap <= end and start <= other[-1]["timestamp"] + gap
        ]
        if later := [found for found in near if found[0] >= start]:
            min(later)[-1].extend(run)
        elif near:
            min(found for found in near if found[0] == max(near)[0])[-1].extend(run)
        else:
            sessions.append((run, []))
    return [(run, sorted(taken + run, key=lambda event: event["timestamp"])) for run, taken in sessions]


def _user(event):
    return event["site"], event["user_id"], event.get("partition", 0)


def bucket(instant, grain, zone):
    """Walk back a minute at a time, while the clock still shows the same hour or day."""

    def face(at):
        local = datetime.fromtimestamp(at // 1000, UTC).astimezone(zone)
        return local.date() if grain == "day" else (local.date(), local.hour, local.utcoffset())

    start = instant // MINUTE * MINUTE
    if grain != "minute":
        for step in (HOUR, 15 * MINUTE, MINUTE):
            while face(start - step) == face(instant):
                start -= step
    return start


def count(log, timezone="UTC", session_gap=timedelta(minutes=30), count_bots=False):
    """{(site, grain, bucket, dimension, value): {measure: sum}}, without zeros."""
    zone, counters, known = ZoneInfo(timezone), defaultdict(Counter), {}

    def starts(instant):
        minute = instant // MINUTE * MINUTE
        if minute not in known:
            known[minute] = [(grain, bucket(minute, grain, zone)) for grain in ("minute", "hour", "day")]
        return known[minute]

    def add(event, dimension, value, **measures):
        for grain, start in starts(event["timestamp"])[1 if dimension else 0 :]:
            counters[event["site"], grain, start, dimension, value].update(measures)

    def revenue(event):
        return (event["revenue"] or 0) if event["currency"] in (None, "USD") else 0

    def sums(events):
        views = sum(event["event_type"] == "page_view" for event in events)
        return {"events": len(events), "page_views": views, "revenue": sum(map(revenue, events))}

    hours_seen, counted = defaultdict(set), []
    users, anonymous, browsers = set(), set(), set()
    for event in log:
        hour, hours = event["timestamp"] // HOUR, hours_seen[_user(event), event["event_id"]]
        is_duplicate = bool(hours & {hour - 1, hour, hour + 1})
        hours.add(hour)
        if is_duplicate:
            add(event, "", "", duplicates=1)
            continue
        if event["user_agent"] == GOOGLEBOT:
            add(event, "", "", bot_events=1)
            if not count_bots:
                continue
        counted.append(event)
        foreign = event["revenue"] is not None and event["currency"] == "EUR"
        add(event, "", "", **sums([event]), other_currency_events=int(foreign))
        add(event, "page", URLS[event["url"]][0], **sums([event]))
        for name in ("event_type", "element", "source"):
            add(event, name, event[name] or NONE, **sums([event]))
        for start in starts(event["timestamp"]):
            users.add((event["site"], *start, event["user_id"]))
            if is_signed_in(event):
                browsers.add((event["site"], *start, event["anonymous_id"]))
            else:
                anonymous.add((event["site"], *start, event["user_id"]))
    for site, grain, start, _ in users - (anonymous & browsers):
        counters[site, grain, start, "", ""]["visitors"] += 1

    for _, session in sessions_of(counted, session_gap.total_seconds() * 1000):
        first = session[0]
        active = [e for e in session if e["event_type"] not in PASSIVE]
        measures = {"sessions": 1, "bounces": int(len(active) <= 1)}
        measures["duration_ms"] = session[-1]["timestamp"] - first["timestamp"]
        add(first, "", "", **measures)
        for name, value in _dimensions(session).items():
            add(first, name, value, **measures, **sums(session))
    nonzero = {key: {name: n for name, n in measures.items() if n} for key, measures in counters.items()}
    return {key: measures for key, measures in nonzero.items() if measures}


def _dimensions(session):
    names = ("entry_page", *TAGS, "referrer", "channel", "exit_page")
    values = (NONE,) * len(names)
    if views := [event for event in session if event["event_type"] == "page_view"]:
        entry, (referrer, channel) = URLS[views[0]["url"]], REFERRERS[views[0]["referrer"]]
        values = (*entry, referrer, "Email" if entry[2] == "email" else channel, URLS[views[-1]["url"]][0])
    found = dict(zip(names, values, strict=True)) | {"country": session[0]["country"] or NONE}
    return found | dict(zip(("browser", "os", "device"), AGENTS[session[0]["user_agent"]], strict=True))
