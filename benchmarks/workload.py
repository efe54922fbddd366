"""The benchmarks' traffic as a frame of events: making it, sending it, and counting it with none of the product."""

import json
from collections.abc import Callable
from itertools import islice
from typing import Any

import agents
import numpy as np
import polars as pl

from clickstream.admin import apply_topics
from clickstream.common import Settings
from clickstream.common.times import HOUR, MINUTE, SECOND, from_ms, now_ms
from clickstream.producers.client.bulk import BulkSender
from clickstream.producers.simulator.traffic import traffic
from clickstream.schemas.wire.avro import WIRE_NAMES
from clickstream.schemas.wire.batch import RECORDS, to_batch

SESSION_GAP = 30 * MINUTE
IS_BOT = pl.col("user_agent").str.contains("(compatible;", literal=True)
"""True of each of the simulator's crawlers, and of no person's agent."""

_CHUNK = 5000


def simulated(events: int, users: int, span: int = 2 * MINUTE, start: int | None = None) -> pl.DataFrame:
    """The demo shop's traffic, in order of arrival. By default it ends now."""
    records = islice(traffic(start or now_ms() - span, events * SECOND / span, users, seed=1), events)
    chunks = (pl.DataFrame(to_batch(list(islice(records, _CHUNK)))) for _ in range(0, events, _CHUNK))
    return pl.concat(chunks, rechunk=True)


def with_many_agents(events: pl.DataFrame) -> pl.DataFrame:
    """Each person's browser draws one of `agents`. Crawlers keep theirs."""
    names, shares = zip(*agents.shares(), strict=True)
    browsers = events["anonymous_id"].unique(maintain_order=True)
    drawn = pl.Series(names).gather(np.random.default_rng(1).choice(len(names), len(browsers), p=shares))
    agent = pl.col("anonymous_id").replace_strict(browsers, drawn)
    return events.with_columns(user_agent=pl.when(IS_BOT).then("user_agent").otherwise(agent))


def varied(events: int, users: int | None = None, span: int = 3 * HOUR) -> pl.DataFrame:
    """By default three hours, so that sessions close. At ten events a user, about half of the visits are returns."""
    return with_many_agents(simulated(events, users or events // 10, span))


def send(settings: Settings, events: pl.DataFrame) -> None:
    with BulkSender(settings, settings.topic.name) as sender:
        for batch in events.to_arrow().select(RECORDS.names).cast(RECORDS).to_batches(_CHUNK):
            sender.send_events(batch)


def as_node_writes(record: dict[str, Any]) -> str:
    """Camel case and an ISO time, with nothing for a field that has no value."""
    fields = {WIRE_NAMES[name]: value for name, value in _json_fields(record).items() if value is not None}
    fields["timestamp"] = from_ms(record["timestamp"]).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


def as_go_writes(record: dict[str, Any]) -> str:
    """Snake case, an epoch, empty text for no value, `&` escaped, an address, and `plan` outside the properties."""
    fields = {name: "" if value is None else value for name, value in _json_fields(record).items()}
    fields |= {"revenue": fields["revenue"] or None, "plan": fields["properties"].pop("plan"), "ip": "192.0.2.1"}
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).replace("&", "\\u0026")


def _json_fields(record: dict[str, Any]) -> dict[str, Any]:
    """A producer leaves `receivedAt` to the record's timestamp."""
    revenue, properties = record["revenue"], record["properties"]
    given = record | {"revenue": revenue and revenue / 10_000, "properties": properties and json.loads(properties)}
    return {name: value for name, value in given.items() if name != "received_at"}


def send_json(settings: Settings, events: pl.DataFrame, write: Callable[[dict[str, Any]], str]) -> None:
    with BulkSender(settings, settings.topic.name, verbatim=True) as sender:
        for record in events.select(RECORDS.names).iter_rows(named=True):
            sender.send(record["user_id"].encode(), write(record).encode(), [])


def fill(
    settings: Settings, events: pl.DataFrame, write: Callable[[dict[str, Any]], str] | None = None
) -> dict[str, int]:
    """Make a topic of these events, in Avro or in the JSON that `write` gives, and give their totals."""
    apply_topics(settings)
    if write:
        send_json(settings, events, write)
    else:
        send(settings, events)
    return totals(events)


def totals(events: pl.DataFrame) -> dict[str, int]:
    """What `stats` must say of these events."""
    unique = events.unique("event_id")
    human = unique.filter(~IS_BOT)
    return {
        "events": len(human),
        "page_views": len(human.filter(event_type="page_view")),
        "sessions": _sessions(human),
        "duplicates": len(events) - len(unique),
        "bot_events": len(unique) - len(human),
    }


def runs(events: pl.DataFrame) -> pl.DataFrame:
    """Each stretch of one user's events with no pause longer than the gap. Its `end` is when it closes."""
    time, user = pl.col("timestamp"), pl.col("user_id")
    run = ((time.diff() > SESSION_GAP) | (user != user.shift())).fill_null(True).cum_sum().alias("run")
    browser = pl.col("anonymous_id").filter(pl.col("anonymous_id") != user).first()
    ordered = events.select("user_id", "timestamp", "anonymous_id").sort(pl.all())
    return ordered.group_by("user_id", run).agg(start=time.min(), end=time.max() + SESSION_GAP, browser=browser)


def _sessions(events: pl.DataFrame) -> int:
    """Runs, less the anonymous ones that a signed-in run takes."""
    every = runs(events)
    pairs = every.filter(pl.col("browser").is_null()).join(every, left_on="user_id", right_on="browser")
    taken = pairs.filter(pl.col("start_right") <= pl.col("end"), pl.col("start") <= pl.col("end_right"))
    return len(every) - taken["run"].n_unique()


def describe(events: pl.DataFrame) -> str:
    every, agent = runs(events), events["user_agent"]
    closed = (every["end"] < events["timestamp"].max()).sum() / len(every)
    common = agent.value_counts()["count"].top_k(20).sum() / len(events)
    return (
        f"{len(events):,} events with {agent.n_unique():,} user agents, of which the top 20 have {common:.0%}. "
        f"Of {len(every):,} runs of a user's events, {closed:.0%} close and "
        f"{1 - every['user_id'].n_unique() / len(every):.0%} are returns after the gap."
    )
