"""Reading what a run has left behind, as plain JSON values, with no code of the product."""

import io
import json
import re
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import zip_longest
from pathlib import Path

import fastavro
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from deltalake import DeltaTable

from support import ROOT

from .checker import FIELDS, POISON, TOPIC
from .recount import DIMENSIONS, GRAINS
from .tables import COLUMNS

_SCHEMA = fastavro.schema.load_schema(str(ROOT / "schemas/click_event.v1.avsc"))
_HEADER = b"\xc3\x01" + bytes.fromhex(
    fastavro.schema.fingerprint(fastavro.schema.to_parsing_canonical_form(_SCHEMA), "CRC-64-AVRO")
)


def read_topics(servers, seconds=60):
    """Each topic's records, in order within a partition. None if Kafka did not give them all in time."""
    properties = {"bootstrap.servers": servers, "group.id": "checker", "enable.auto.commit": False, "log_level": 0}
    with closing(Consumer(properties | {"enable.partition.eof": True, "fetch.wait.max.ms": 10})) as consumer:
        topics = {name: t for name, t in consumer.list_topics(timeout=seconds).topics.items() if name[:2] != "__"}
        unfinished = {(name, partition) for name, topic in topics.items() for partition in topic.partitions}
        consumer.assign([TopicPartition(*pair, OFFSET_BEGINNING) for pair in unfinished])
        records, deadline = {name: [] for name in topics}, time.monotonic() + seconds
        while unfinished and time.monotonic() < deadline:
            for message in consumer.consume(10_000, 0.1):
                if not message.error():
                    records[message.topic()].append(_record(message))
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unfinished.discard((message.topic(), message.partition()))
    return None if unfinished else records


def read_archive(folder):
    return [
        {"position": [row["partition"], row["offset"]], "is_apart": row["epoch"] < 0, "page": row["page"]}
        | {"event": _event(row | {"revenue": _plain(row["revenue"])})}
        for row in DeltaTable(folder / TOPIC).to_pyarrow_dataset().to_table().to_pylist()
    ]


def read_tables(folder, has_all=False):
    """As another tool would. Unless it `has_all`, each stands for the events of the version that its commit names."""
    found = {}
    for name, columns in COLUMNS.items():
        if table := _open_table(folder, name):
            rows = table.to_pyarrow_dataset().to_table(columns=list(columns)).to_pylist()
            ids = None if has_all else _ids_at(folder, _archive_version(table))
            found[name] = {"stands_for": ids, "rows": [list(map(_plain, row.values())) for row in rows]}
        else:
            found[name] = {"stands_for": None if has_all else [], "rows": []}
    return found


def newest_version(folder):
    return DeltaTable(folder / TOPIC).version()


def built_version(folder):
    """The version of the archive that all the tables have reached, or -1."""
    return min(_archive_version(table) if (table := _open_table(folder, name)) else -1 for name in COLUMNS)


def _open_table(folder, name):
    url = str(folder / TOPIC / "_tables" / name)
    return DeltaTable(url) if Path(url).exists() and DeltaTable.is_deltatable(url) else None


def _archive_version(table):
    """From the log's entry itself, as a newer one may have come since the table was opened."""
    entry = Path(table.table_uri.removeprefix("file://"), "_delta_log", f"{table.version():020}.json")
    (commit,) = [
        action["commitInfo"] for action in map(json.loads, entry.read_text().splitlines()) if "commitInfo" in action
    ]
    return int(commit.get("clickstream.archive_version", -1))


def _ids_at(folder, version):
    if version < 0:
        return []
    return DeltaTable(folder / TOPIC, version).to_pyarrow_dataset().to_table(["event_id"])["event_id"].to_pylist()


def _plain(value):
    """Times in milliseconds, and amounts in ten-thousandths."""
    if isinstance(value, datetime):
        return (value - datetime.fromtimestamp(0, UTC)) // timedelta(milliseconds=1)
    return int(value * 10_000) if isinstance(value, Decimal) else value


def read_databases(query):
    states = [json.loads(data) for (data,) in query("SELECT data FROM clickstream_user_state")]
    return {
        "states": {state["user"]: state["handled"] for state in states if "user" in state},
        "timers": {state["user"]: state["fired"] for state in states if "user" in state},
        "cards": {state["card"]: state for state in states if "card" in state},
        "orders": [name for (name,) in query("SELECT id FROM orders", "shop")],
    }


def read_logs(folder):
    """What the handler did outside its transactions."""
    said = "".join(log.read_text(errors="replace") for log in folder.glob("handler-*.log"))
    return {"calls": re.findall(r"<call (\S+) (\S+)>", said), "deaths": re.findall(rf"<{POISON} (\S+)>", said)}


def dead_builders(folder):
    """A worker would go on without its thread for the tables, and the other would hide that."""
    logs = [log for log in folder.glob("archive-*.log") if "(keep_tables):" in log.read_text(errors="replace")]
    return [f"{log.name} has stopped building the tables" for log in logs]


def read_stats(stats):
    """`stats` runs `clickstream stats --json` with further arguments."""
    reports = {"aggregate": stats("--by", "aggregate", "--every", "hour")["breakdown_series"]}
    for name, grain in zip_longest(DIMENSIONS, GRAINS, fillvalue="day"):
        report = stats("--by", name, "--every", grain, "--limit", 1000)
        reports |= {name: report["breakdown"], grain: report["series"]}
    return reports


def _record(message):
    event = _decode(value := message.value())
    return {
        "position": [message.partition(), message.offset()],
        "key": _text(message.key()),
        "headers": {name: _text(text) for name, text in message.headers() or ()},
        "event": event,
        "value": None if event else _text(value),
    }


def _text(data):
    return None if data is None else data.decode("latin-1")


def _decode(value):
    if not value or not value.startswith(_HEADER):
        return None
    try:
        fields = fastavro.schemaless_reader(io.BytesIO(value[len(_HEADER) :]), _SCHEMA)
    except (EOFError, IndexError, ValueError):
        return None
    return _event({"".join(f"_{c.lower()}" if c.isupper() else c for c in name): v for name, v in fields.items()})


def _event(fields):
    return {name: fields[name] for name in FIELDS} | {"timestamp": _plain(fields["timestamp"])}
