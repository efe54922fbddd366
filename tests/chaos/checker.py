"""Holds the clients' history and the evidence against the documented guarantees. It imports nothing of the product."""

from collections import Counter, defaultdict
from itertools import filterfalse
from zlib import crc32

from support import oracle

from .recount import aggregate_differences, differences, makes_aggregate_raise, recount, seen_by_aggregate
from .tables import query_differences, table_differences

TOPIC, DEAD_LETTERS, EMITTED, BRIDGED = "clicks", "clicks.dlq", "handled", "legacy"
GROUPS = {role: f"{TOPIC}.{role}" for role in ("metrics", "archive", "handler", "aggregate", "keyed-by-key")}
"""Those that read the pipeline's topic. The last is the first step of the handler with a key."""
DAMAGED = "damaged-on-purpose"
POISON, ATTEMPTS = "poison", 2
"""The title of an event that kills the handler's process, and how often the handler tries an event."""
MOST_DEATHS = ATTEMPTS + 2
"""It takes up to two deaths to find out which event causes them."""
FIELDS = (
    *("event_id", "user_id", "timestamp", "event_type", "site", "source", "url", "referrer", "title", "user_agent"),
    *("anonymous_id", "element", "country", "revenue", "currency", "correlation_id"),
)
ACKNOWLEDGED, FAILED, UNKNOWN = "acknowledged", "failed", "unknown"
REJECTED = "rejected"
"""An invalid event in a request that got a 200."""


def card_of(event_id):
    """A key that many users share, and of which one user has many."""
    return f"card-{crc32(event_id.encode()) % 40}"


def check(history, evidence):
    """{kind of anomaly: its cases}. Empty if every guarantee held."""
    topics, tail, anomalies = dict(evidence["topics"]), evidence["lost_tail"], defaultdict(list)
    if tail:
        topics[TOPIC] = _with_tail(topics[TOPIC], tail)
    readable = [record for record in topics[TOPIC] if record["event"]]
    events = [record["event"] for record in readable]
    harmless = [event for event in events if event["title"] != POISON]
    checks = [
        _sends([send for send in history if send["topic"] == topic], topics.get(topic, []))
        for topic in sorted({TOPIC} | {send["topic"] for send in history})
    ]
    checks += [
        _outbox(history, events, evidence["orders"]),
        _dead_letters(history, topics[TOPIC], [letter for letter in topics[DEAD_LETTERS] if not letter["event"]]),
        _failed_events(events, [letter for letter in topics[DEAD_LETTERS] if letter["event"]], evidence["deaths"]),
        _numbers(events, evidence["stats"]),
        _archive(readable, evidence["archive"]),
        _tables(readable, evidence["tables"], evidence["queries"]),
        _handler(harmless, evidence["states"], topics[EMITTED], evidence["calls"]),
        _timers(harmless, evidence["timers"]),
        _keyed(events, evidence["cards"]),
    ]
    if tail:
        earlier = [record["event"] for record in tail["records"] if record["event"]]
        checks.append(_numbers(earlier, {"stats from before the tail was lost": tail["stats"]}))
    for found in checks:
        for kind, case in found:
            anomalies[kind].append(case)
    return dict(anomalies)


def _with_tail(records, tail):
    """All that the topic ever held, in the order of writing. Records that were cut off share their offsets."""
    cuts = dict(tail["from"])

    def is_beyond(record):
        partition, offset = record["position"]
        return partition in cuts and offset >= cuts[partition]

    cut_off = [
        record | {"in_tail": record["position"][1] - cuts[record["position"][0]]}
        for record in filter(is_beyond, tail["records"])
    ]
    return [*filterfalse(is_beyond, records), *cut_off, *filter(is_beyond, records)]


def _sends(history, records):
    """An unknown send may be in the log or not, and anywhere. A collector or a bridge may store it twice."""
    sends, copies = defaultdict(list), defaultdict(list)
    for send in history:
        sends[send["event"]["event_id"]].append(send)
    for number, record in enumerate(records):
        if event := record["event"]:
            copies[event["event_id"]].append(record | {"number": number})
            sent = sends[event["event_id"]][0]["event"] if event["event_id"] in sends else {}
            if event != {name: sent.get(name) for name in FIELDS} or record["key"] != event["user_id"]:
                yield "never sent", f"{event['event_id']} at {record['position']} is not what a client sent"
        elif DAMAGED not in record["headers"]:
            yield "never sent", f"the record at {record['position']} cannot be read"
    last = {}
    for name, tries in sends.items():
        places, via = [record["position"] for record in copies[name]], tries[0]["via"]
        possible = [send for send in tries if send["outcome"] in (ACKNOWLEDGED, UNKNOWN)]
        if places and not possible:
            yield "refused but stored", f"{name}, refused by {via} ({tries[0].get('why', REJECTED)}), is at {places}"
        elif via == "producer" and len(places) > len(possible):
            yield "written twice", f"{name}, sent {len(possible)} time(s), is at {places}"
        if not (acknowledged := [send for send in tries if send["outcome"] == ACKNOWLEDGED]):
            continue
        if not places or any(send.get("position", places[0]) not in places for send in acknowledged):
            yield "lost", f"{name}, acknowledged by {acknowledged[0]['via']}, is at {places or 'no position'}"
            continue
        user, first = tries[0]["event"]["user_id"], copies[name][0]
        if (before := last.get(user)) and (before["position"][0] != places[0][0] or before["number"] > first["number"]):
            yield (
                "out of order",
                f"{name} of {user} first appears at {places[0]}, and the one before at {before['position']}",
            )
        last[user] = first


def _outbox(history, events, orders):
    """Whatever the application was told, its event is published if and only if its order was committed."""
    added = {send["event"]["event_id"] for send in history if send["via"] == "outbox"}
    published = added & {event["event_id"] for event in events}
    yield from (("committed but not published", name) for name in sorted(set(orders) - published))
    yield from (("published but not committed", name) for name in sorted(published - set(orders)))


def _failed_events(events, letters, deaths):
    """A function owes a dead letter for each event that it can never take, and for no other."""
    poisons = {event["event_id"]: event for event in events if event["title"] == POISON}
    raising = filter(makes_aggregate_raise, seen_by_aggregate(events))
    owed = {(GROUPS["handler"], name): event for name, event in poisons.items()}
    owed |= {(GROUPS["aggregate"], event["event_id"]): event for event in raising}
    found = set()
    for letter in letters:
        found.add(key := (letter["headers"]["dlq-group"], letter["event"]["event_id"]))
        if letter["event"] != owed.get(key):
            yield "wrong dead letter", f"from {key[0]} for {key[1]}: {letter['headers'].get('dlq-error')}"
        elif key[0] == GROUPS["handler"] and (attempts := int(letter["headers"]["dlq-attempts"])) != ATTEMPTS:
            yield "wrong attempts", f"{key[1]} was given up after {attempts}"
    yield from (("no dead letter", f"from {group} for {name}") for group, name in owed.keys() - found)
    for name in poisons:
        if not ATTEMPTS <= deaths.count(name) <= MOST_DEATHS:
            yield "wrong attempts", f"{name} killed {deaths.count(name)} process(es), with {ATTEMPTS} attempts"


def _dead_letters(history, records, letters):
    """Each group owes one for each unreadable record, with its key and value, and may repeat it."""
    owed = {(g, *r["position"], r["key"], r["value"]) for r in records if not r["event"] for g in GROUPS.values()}
    found, rejected = set(), []
    for letter in letters:
        group, partition, offset = (letter["headers"][f"dlq-{name}"] for name in ("group", "partition", "offset"))
        if group == "collector":
            rejected.append(letter["value"])
        else:
            found.add((group, int(partition), int(offset), letter["key"], letter["value"]))
    yield from (("no dead letter", f"from {group} for {place[:2]}") for group, *place in owed - found)
    yield from (("wrong dead letter", f"from {group} for {place[:2]}") for group, *place in found - owed)
    for name in (send["event"]["event_id"] for send in history if send["outcome"] == REJECTED):
        if not any(f'"{name}"' in value for value in rejected):
            yield "no dead letter", f"from the collector for {name}"


def _numbers(events, stats):
    ours = recount(events)
    for source, reports in stats.items():
        for key, measure, expected, shown in differences(ours, reports):
            is_double = measure in ("events", "duplicates", "bot_events") and shown > expected
            yield (
                "counted twice" if is_double else "wrong number",
                f"{source}: {measure} of {key} is {shown}, not {expected}",
            )
        for key, measure, expected, shown in aggregate_differences(events, reports["aggregate"]):
            yield "wrong aggregate", f"{source}: {measure} of {key} is {shown}, not {expected}"


def _archive(records, rows):
    """One row for each readable record, duplicates included. A lost tail's are set apart, with offsets from zero."""
    logged = {}
    for record in records:
        partition, offset = record["position"]
        logged[partition, record.get("in_tail", offset), "in_tail" in record] = record["event"]
    archived = Counter((*row["position"], row["is_apart"]) for row in rows)
    yield from (("not archived", f"the record at {place}") for place in logged.keys() - archived.keys())
    yield from (("archived twice", f"the record at {place}") for place, count in archived.items() if count > 1)
    for row in rows:
        event = logged.get((*row["position"], row["is_apart"]))
        if row["event"] != event or row["page"] != oracle.URLS[event["url"]][0]:
            yield "archived wrongly", f"the row for {row['position']}"


def _tables(records, seen, queries):
    """Whenever they were read, the tables are right for some version of the archive. A query is right for all of it."""
    for moment, tables in seen:
        for name, table in tables.items():
            yield from (("wrong table", f"{moment}: {case}") for case in table_differences(records, name, table))
    for moment, breakdown in queries:
        yield from (("wrong query", f"{moment}: {case}") for case in query_differences(records, breakdown))


def _handler(events, states, emitted, calls):
    """State is exactly once. Emitted events and outside calls are at least once, each under one id."""
    expected, emissions, keys = defaultdict(dict), defaultdict(set), defaultdict(set)
    for event in events:
        expected[event["user_id"]].setdefault(event["event_id"])
    for event in (record["event"] for record in emitted):
        emissions[event["correlation_id"]].add((event["event_id"], event["title"]))
    for name, key in calls:
        keys[name].add(key)
    for user in sorted(expected.keys() | states.keys()):
        names, handled = list(expected[user]), states.get(user, [])
        if len(handled) > len(set(handled)):
            yield "handled twice", f"{[name for name, count in Counter(handled).items() if count > 1]} of {user}"
        elif set(handled) != set(names):
            yield "not handled", f"the state and the log of {user} differ in {sorted(set(names) ^ set(handled))}"
        elif handled != names:
            yield "handled out of order", f"the events of {user}"
        for number, name in enumerate(names, 1):
            # The handler emits how many events its state held, so an emission without its commit shows.
            found = emissions.pop(name, set())
            if [title for _, title in found] != [str(number)]:
                yield "wrong emission", f"{name}, number {number} of {user}, led to {sorted(found)}"
            if len(keys[name]) != 1:
                yield "wrong outside call", f"{name} was called with the keys {sorted(keys[name])}"
    yield from (("wrong emission", f"{name} is not in the log") for name in emissions)


def _keyed(events, cards):
    """Each card's state lists its events once, and one user's in the log's order. Each purchase's timer fires once."""
    expected = defaultdict(dict)
    for event in events:
        expected[card_of(event["event_id"])].setdefault(event["event_id"], event)
    for card in sorted(expected.keys() | cards.keys()):
        own, state = expected[card], cards.get(card, {"handled": [], "fired": []})
        handled, fired = Counter(state["handled"]), Counter(state["fired"])
        owed = Counter(f"after-{name}" for name, event in own.items() if event["event_type"] == "purchase")
        if twice := [name for name, count in handled.items() if count > 1]:
            yield "handled twice", f"{twice} of {card}"
        elif differing := handled.keys() ^ own.keys():
            yield "not handled", f"the state and the log of {card} differ in {sorted(differing)}"
        elif _by_user(handled, own) != _by_user(own, own):
            yield "handled out of order", f"the events of {card}"
        yield from (("timer lost", f"{timer} of {card}") for timer in owed - fired)
        yield from (("timer fired twice", f"{timer} of {card}") for timer in fired - owed)


def _by_user(names, events):
    return sorted(names, key=lambda name: events[name]["user_id"])


def _timers(events, timers):
    """Each click sets a timer of its own. Each event replaces the timer `idle`, except that a purchase cancels it.

    A firing is the timer's name, the event that set it, how many events had been handled, and whether it was early.
    """
    types = defaultdict(dict)
    for event in events:
        types[event["user_id"]][event["event_id"]] = event["event_type"]
    for user in sorted(types.keys() | timers.keys()):
        names, firings = list(types[user]), timers.get(user, [])
        owed = {(f"after-{name}", name) for name, kind in types[user].items() if kind == "click"}
        owed |= {("idle", name) for name in names[-1:] if types[user][name] != "purchase"}
        fired = Counter((timer, cause) for timer, cause, *_ in firings)
        yield from (("timer lost", f"{timer}, set by {cause}") for timer, cause in sorted(owed - fired.keys()))
        yield from (("timer fired twice", f"{timer}, set by {cause}") for (timer, cause), n in fired.items() if n > 1)
        for timer, cause, handled, is_early in firings:
            is_latest = names[handled - 1 : handled] == [cause] and types[user][cause] != "purchase"
            if is_early or not (is_latest if timer == "idle" else (timer, cause) in owed):
                yield (
                    "wrong timer",
                    f"{timer}, set by {cause}, fired {'early ' * is_early}after event {handled} of {user}",
                )
