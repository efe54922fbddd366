"""The checker's own clean tables, and where those that were read, or a query through them, differ."""

from collections import Counter, defaultdict

from support.people import understood

COLUMNS = {
    "events": ("event_id", "site", "user_id", "person_id", "timestamp", "revenue", "channel", "session_started_at"),
    "sessions": ("site", "user_id", "started_at", "ended_at", "events", "revenue", "channel", "exit_page"),
    "people": ("site", "person_id", "first_seen", "last_seen", "events", "revenue"),
}


def table_differences(records, name, table):
    """A table says which events it `stands_for`. If it does not, it must have all."""
    ids = None if table["stands_for"] is None else set(table["stands_for"])
    events = _counted(record for record in records if ids is None or record["event"]["event_id"] in ids)
    ours = Counter(tuple(row[column] for column in COLUMNS[name]) for row in _ROWS[name](events))
    theirs = Counter(map(tuple, table["rows"]))
    yield from (f"{name} lacks {row}" for row in ours - theirs)
    yield from (f"{name} should not have {row}" for row in theirs - ours)


def query_differences(records, breakdown):
    """For `explore --by channel`."""
    theirs = {row["value"]: row | {"revenue": round(row["revenue"] * 10_000)} for row in breakdown}
    ours = {
        channel: {"value": channel, "users": len({event["person"] for event in own})}
        | {"sessions": len(_session_rows(own)), **_sums(own)}
        for channel, own in _grouped(_counted(records), lambda event: event["channel"]).items()
    }
    for channel in sorted(ours.keys() | theirs.keys()):
        if ours.get(channel) != theirs.get(channel):
            yield f"{channel} has {theirs.get(channel)}, not {ours.get(channel)}"


def _counted(records):
    return understood(
        [record["event"] | {"partition": record["position"][0], "properties": None} for record in records]
    )


def _event_rows(events):
    return [
        event
        | _sums([event])
        | {"person_id": event["person"][1], "session_started_at": event["session"][0]["timestamp"]}
        for event in events
    ]


def _session_rows(events):
    return [
        own[0] | _sums(own) | {"user_id": own[0]["session_user"]} | _span(own, "started_at", "ended_at")
        for own in _grouped(events, lambda event: id(event["session"])).values()
    ]


def _person_rows(events):
    return [
        {"site": site, "person_id": person} | _sums(own) | _span(own, "first_seen", "last_seen")
        for (site, person), own in _grouped(events, lambda event: event["person"]).items()
    ]


_ROWS = {"events": _event_rows, "sessions": _session_rows, "people": _person_rows}


def _grouped(events, key):
    groups = defaultdict(list)
    for event in events:
        groups[key(event)].append(event)
    return groups


def _span(events, first, last):
    return {first: events[0]["timestamp"], last: events[-1]["timestamp"]}


def _sums(events):
    revenue = sum(event["revenue"] or 0 for event in events if event["currency"] in (None, "USD"))
    return {
        "events": len(events),
        "page_views": sum(e["event_type"] == "page_view" for e in events),
        "revenue": revenue,
    }
