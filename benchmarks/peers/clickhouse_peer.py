"""ClickHouse in this process, on a MergeTree of clean events.

It takes `load FOLDER FILE...`, or `QUESTION RUNS FOLDER`, for which it prints what `questions.py` does.
"""

import json
import sys
import time

from chdb.session import Session

_TABLE = """
CREATE TABLE clicks.events (
    day Date, time UInt64, event_type LowCardinality(String), page LowCardinality(String),
    channel LowCardinality(String), person Int64, session Int64, revenue Decimal(18, 4)
) ENGINE = MergeTree ORDER BY (day, event_type, person)"""

_LOAD = """
INSERT INTO clicks.events
SELECT day, toUnixTimestamp64Milli(timestamp), event_type, page, channel, person_key, session_id, revenue
FROM file('{}', Parquet)"""

_FUNNEL = """
SELECT countIf(depth >= 1), countIf(depth >= 2), countIf(depth >= 3) FROM (
    SELECT windowFunnel(86400000)(time, event_type = 'page_view', event_type = 'cart.add', event_type = 'purchase')
        AS depth
    FROM clicks.events WHERE (event_type = 'page_view' AND page = '/') OR event_type IN ('cart.add', 'purchase')
    GROUP BY person
)"""

_BREAKDOWN = """
SELECT channel, uniqExact(person), uniqExact(session), countIf(event_type = 'page_view'), count(),
    toInt64(round(sum(revenue) * 100))
FROM clicks.events GROUP BY channel WITH TOTALS"""

_RETENTION = """
SELECT cohort, intDiv(week - cohort, 7) AS later, count() FROM (
    SELECT toMonday(min(day)) AS cohort, groupUniqArray(toMonday(day)) AS weeks FROM clicks.events
    WHERE event_type != 'identify' GROUP BY person
) ARRAY JOIN weeks AS week WHERE later <= 8 GROUP BY cohort, later ORDER BY cohort, later"""

_QUESTIONS = {
    "funnel": (_FUNNEL, lambda found: found["data"][0]),
    "breakdown": (_BREAKDOWN, lambda found: {name: rest for name, *rest in [found["totals"], *found["data"]]}),
    "retention": (_RETENTION, lambda found: found["data"]),
}


def load(folder: str, *files: str) -> None:
    with Session(folder) as session:
        inserts = [_LOAD.format(file.replace("\\", "\\\\").replace("'", "\\'")) for file in files]
        for statement in ("CREATE DATABASE clicks", _TABLE, *inserts, "OPTIMIZE TABLE clicks.events FINAL"):
            session.query(statement)


def ask(question: str, runs: str, folder: str) -> None:
    query, answer = _QUESTIONS[question]
    with Session(folder) as session:
        session.query("SET output_format_json_quote_64bit_integers = 0")
        for _ in range(int(runs)):
            wall, cpu = time.perf_counter(), time.process_time()
            found = json.loads(session.query(query, "JSONCompact").bytes())
            print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu, answer(found)]))


if __name__ == "__main__":
    load(*sys.argv[2:]) if sys.argv[1] == "load" else ask(*sys.argv[1:])
