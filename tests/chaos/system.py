"""The pipeline under test, and how to wait for it."""

import sqlite3
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import psycopg
from confluent_kafka import KafkaException
from pydantic.alias_generators import to_camel

from clickstream.admin.local.broker import is_free
from clickstream.admin.topics.changes import apply_topics
from clickstream.common import ClickstreamError, Settings
from clickstream.common.kafka.cluster import Cluster
from clickstream.consumers.archive.contents import contents_of
from clickstream.consumers.archive.table import Archive
from clickstream.producers.collector.spool import spool_status
from support import oracle
from support.pipeline import cli_json

from . import evidence
from .checker import BRIDGED, EMITTED, FIELDS, GROUPS, TOPIC
from .fleet import Fleet, said_by
from .servers import Brokers, PostgresServer, SqliteFiles, free_port

PATIENCE = 240
PARTITIONS = 6
STORES = {"sqlite": (SqliteFiles, 1), "postgresql": (PostgresServer, 3)}
"""Each with its number of brokers."""
APP = "chaos.app:app"
WORKERS = {"metrics": "metrics", "archive": "archive", "handler": APP}
_NOTES = "SELECT id FROM clickstream_inbox JOIN clickstream_groups USING (generation)"
_OUTBOX = "SELECT id FROM clickstream_outbox"
_UNFINISHED = f"{_OUTBOX} UNION ALL SELECT 1 FROM clickstream_work WHERE status != 'failed'"
_OFFSETS = "SELECT name, partition, next_offset FROM clickstream_groups JOIN clickstream_offsets USING (generation)"


class Stuck(Exception):
    pass


@contextmanager
def running_system(folder, store, sabotage):
    kind, brokers = STORES[store]
    with ExitStack() as stack:
        kafka, database = Brokers(folder, brokers), kind(folder)
        stack.callback(kafka.close)
        stack.callback(database.close)
        database.open()
        kafka.start(brokers)
        system = System(folder, kafka, database, sabotage)
        stack.callback(system.fleet.close)
        system.start()
        yield system


class System:
    def __init__(self, folder, kafka, database, sabotage):
        self.folder, self.kafka, self.database = folder, kafka, database
        self.settings = Settings(data_dir=folder, ignored_referrers=oracle.IGNORED_REFERRERS).replace(
            # Idle fetches would otherwise take much of a small machine. A fetch still returns at the first record.
            kafka={"bootstrap_servers": kafka.proxied, "client": {"fetch.wait.max.ms": 500}},
            topic={"name": TOPIC, "partitions": PARTITIONS},
            topics=[{"name": EMITTED, "partitions": 1}, {"name": BRIDGED, "partitions": 4}],
            bridges=[{"topic": BRIDGED, "map": {to_camel(name): f"data.{name}" for name in FIELDS}, "check": False}],
            store={"url": database.proxied["store"]},
            outbox={"url": database.proxied["shop"]},
            archive={"commit_every": "2s", "upkeep_every": "1m", "tables_every": "4s"},
            collector={"spool_size": 1 << 20},
        )
        self.direct = self.settings.replace(
            kafka={"bootstrap_servers": kafka.bootstrap_servers},
            store={"url": database.urls["store"], "connect_timeout": "60s"},
        )
        self.cluster = Cluster(self.direct)
        self.fleet = Fleet(self.settings, folder, sabotage)
        self.collectors = {f"collector-{number}": free_port() for number in (1, 2)}
        self.halted = threading.Event()
        self.lost_tail = None
        """Once a tail is lost, the evidence from just before."""
        self.tables_seen = []
        """The clean tables, as each fault in a build left them."""

    def start(self):
        self.wait("the topics", lambda: [apply_topics(self.direct)])
        for name, port in self.collectors.items():
            self.fleet.start(name, "collect", "--port", str(port))
        for number in (1, 2):
            self.fleet.start(f"relay-{number}", "relay")
            self.fleet.start(f"bridge-{number}", "bridge")
            for role, what in WORKERS.items():
                self.fleet.start(f"{role}-{number}", "work", what)
        for name in self.fleet.named(""):
            self.wait(f"{name} to start", lambda name=name: self.fleet.crashes or self.fleet.has_begun(name))
        if self.fleet.crashes:
            raise Stuck(self.fleet.crashes[0])

    def sleep(self, seconds):
        if self.halted.wait(seconds):
            raise Stuck("the run was halted")

    def wait(self, what, condition):
        """The condition's first true value. A server that does not answer makes it false."""
        deadline, cause = time.monotonic() + PATIENCE, ""
        while time.monotonic() < deadline:
            self.fleet.tend()
            try:
                if value := condition():
                    return value
            except (ClickstreamError, KafkaException, psycopg.OperationalError, sqlite3.OperationalError) as error:
                cause = f" The last error: {error}"
            self.sleep(0.2)
        raise Stuck(f"Waited {PATIENCE} s for {what}.{cause}")

    def end_offsets(self):
        return self.wait("Kafka's end offsets", lambda: self.cluster.end_offsets(TOPIC, range(PARTITIONS)))

    def wait_until_read(self, roles=GROUPS):
        """Until these groups have stored all that Kafka holds now. Returns those end offsets."""
        ends = self.end_offsets()
        for role in roles:
            self.wait(f"{role} to reach {ends}", partial(self.has_read, role, ends))
        return ends

    def wait_until_sent(self):
        self.wait("an empty spool", lambda: not self.spooled()["records"])
        self.wait("an empty outbox", lambda: not self.database.query(_OUTBOX, "shop"))
        self.wait_until_bridged()

    def wait_until_bridged(self):
        self.wait_until_stored(f"{TOPIC}.bridge-{BRIDGED}", BRIDGED)

    def wait_until_stored(self, group, topic):
        """For a group that reads another topic."""
        ends = self.wait(topic, lambda: self.cluster.end_offsets(topic, self.cluster.topic(topic).partitions))
        self.wait(f"{group} to reach {ends}", lambda: _has_reached(self._offsets(group), ends))

    def wait_until_idle(self):
        """Once the clients have stopped. Returns the end offsets."""
        self.wait_until_sent()
        ends = self.wait_until_read()
        self.wait_until_stored(f"{TOPIC}.keyed", f"{TOPIC}.keyed.by-key")
        self.wait("the handlers and their timers to finish", lambda: not self.database.query(_UNFINISHED))
        self.wait("an empty inbox", lambda: not self.database.query(_NOTES))
        return ends

    def read_stats(self):
        return evidence.read_stats(partial(cli_json, self.direct, "stats"))

    def wait_until_built(self):
        """Until the workers' tables have all that the archive holds now. Only new events make them say so."""
        goal = evidence.newest_version(self.folder / "archive")
        self.wait(
            f"the tables to reach version {goal}", lambda: evidence.built_version(self.folder / "archive") >= goal
        )

    def query_tables(self):
        return cli_json(self.direct, "explore", "--by", "channel")["breakdown"]

    def read_topics(self):
        return self.wait("the topics", partial(evidence.read_topics, self.kafka.bootstrap_servers))

    def relaunch(self, broker):
        self.wait(f"broker {broker.id}'s ports", lambda: is_free(broker.port) and is_free(broker.controller_port))
        self.kafka.launch(broker)

    def operate(self, *arguments):
        """A command that another fault breaks off is run again, as an operator would do."""
        for _ in range(20):
            process = self.fleet.spawn(arguments[0], *arguments)
            self.wait(f"`{arguments[0]}`", lambda process=process: process.poll() is not None)
            if process.returncode == 0:
                return
            if "Traceback" in said_by(process):
                break
            self.sleep(2)
        raise Stuck(f"`{arguments[0]}` fails. See {process.log.name}.")

    def spooled(self):
        return spool_status(self.settings)

    def is_in_sync(self):
        """Asked of each broker too, as the metadata goes on listing a dead one."""
        if not all(broker.answers() for broker in self.kafka.brokers):
            return False
        partitions = self.cluster.metadata().topics[TOPIC].partitions.values()
        return all(len(each.isrs) == len(self.kafka.brokers) for each in partitions)

    def has_read(self, role, ends):
        offsets = {}
        if role != "archive":
            offsets = self._offsets(GROUPS[role])
        else:
            with suppress(OSError):
                offsets = {p: at.offset for p, at in contents_of(Archive(self.direct).open()).positions.items()}
        return _has_reached(offsets, ends)

    def _offsets(self, group):
        return {p: offset for name, p, offset in self.database.query(_OFFSETS) if name == group}


def _has_reached(offsets, ends):
    return all(offsets.get(partition, 0) >= end for partition, end in ends.items())
