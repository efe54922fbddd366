"""Checks of Kafka, the registry and the clocks."""

import sqlalchemy as sa
from confluent_kafka import TopicCollection, murmur2
from confluent_kafka.admin import AclOperation

from ...common.times import SECOND, now_ms
from ...consumers.store import Store
from ...schemas.registry.client import open_registry
from ..local import LocalKafka
from ..topics.plan import plan_topics
from ..topics.report import describe_topic
from .setup import Findings, Setup

_CLOCK_SLACK = 60 * SECOND


def kafka(setup: Setup) -> Findings:
    brokers = setup.cluster.metadata().brokers
    local = [] if setup.settings.kafka.bootstrap_servers else LocalKafka(setup.settings.data_dir).brokers
    if down := [str(broker.id) for broker in local if not broker.answers()]:
        yield "failed", f"Local broker {', '.join(down)} is down.", "Run `clickstream kafka start`."
    else:
        yield "ok", f"{len(brokers)} broker(s) at {setup.cluster.address}."


def topics(setup: Setup) -> Findings:
    for name in setup.topics:
        setup.cluster.topic(name)
    for change in (changes := plan_topics(setup.settings)):
        found = f"has {change.setting} {change.current}, not {change.wanted}" if change.setting else "is missing"
        yield "warning", f"{change.topic} {found}.", change.refused or "Run `clickstream topics apply`."
    if not changes:
        yield "ok", "They match the settings."


def permissions(setup: Setup) -> Findings:
    admin, options = setup.cluster.admin, {"include_authorized_operations": True, "request_timeout": 10}
    topics = admin.describe_topics(TopicCollection(setup.topics), **options)
    group = admin.describe_consumer_groups([setup.metrics_group], **options)[setup.metrics_group]
    needs = [(f"topic {name}", topics[name], [AclOperation.READ, AclOperation.WRITE]) for name in setup.topics]
    lacking = []
    for what, future, needed in [*needs, (f"group {setup.metrics_group}", group, [AclOperation.READ])]:
        allowed = setup.cluster.result(future).authorized_operations
        lacking += [f"{need.name} on {what}" for need in needed if allowed is not None and need not in allowed]
    if lacking:
        yield "warning", f"This user lacks {', '.join(lacking)}.", "Grant what its role needs: docs/deployment.md."
    else:
        yield "ok", "This user may read and write both topics, and join the group."


def replicas(setup: Setup) -> Findings:
    for topic in (describe_topic(setup.settings, name) for name in setup.topics):
        name, least = topic["name"], topic["min_insync_replicas"] or 1
        closed = [p for p in topic["partitions"] if p["leader"] is None or len(p["in_sync"]) < least]
        remedy = f"Bring back the brokers that `clickstream topics describe {name}` shows to be out of sync."
        if closed:
            yield "failed", f"{len(closed)} partition(s) of {name} take no writes.", remedy
        elif topic["under_replicated"]:
            yield "warning", f"{topic['under_replicated']} partition(s) of {name} lack a replica.", remedy
        else:
            yield "ok", f"Each partition of {name} has its {topic['replication_factor']} replica(s) in sync."


def partitioner(setup: Setup) -> Findings:
    count = len(setup.cluster.topic(setup.topics[0]).partitions)
    if wrong := sum(bool(key) and murmur2(key, count) != at for key, at, _ in setup.newest):
        yield (
            "warning",
            f"{wrong} of the newest {len(setup.newest)} records are not in their key's partition.",
            "Unless partitions were just added, give their producer partitioner=murmur2_random, Java's default.",
        )
    else:
        yield "ok", f"The newest {len(setup.newest)} records are each in their key's partition."


def registry(setup: Setup) -> Findings:
    if registry := open_registry(setup.settings):
        registry.check()
        yield "ok", "It answers."


def clock(setup: Setup) -> Findings:
    ahead = {"the newest record's": max([0, *(sent - now_ms() for *_, sent in setup.newest)])}
    with Store(setup.settings, migrate=False) as store, store.snapshot() as connection:
        if not store.is_sqlite:
            theirs = connection.execute(sa.select(sa.func.clock_timestamp())).scalar_one()
            ahead["PostgreSQL's"] = round(theirs.timestamp() * SECOND) - now_ms()
    for whose, difference in ahead.items():
        if abs(difference) > _CLOCK_SLACK:
            detail = f"This machine's clock is {abs(difference) // SECOND:,} s from {whose}."
            yield "warning", detail, "Run NTP on every machine: retention and replay go by the time of sending."
        else:
            yield "ok", f"This machine's clock agrees with {whose}."
