"""Every Prometheus metric of a worker."""

from prometheus_client import Counter, Gauge, Histogram

_BY = ["group"]
_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 300, 3600)

EVENTS = Counter("clickstream_events_total", "Events committed.", _BY)
DUPLICATES = Counter("clickstream_duplicates_total", "Events among those that were duplicates.", _BY)
DEAD_LETTERS = Counter("clickstream_dead_letters_total", "Records dead-lettered.", [*_BY, "reason"])
REBALANCES = Counter("clickstream_rebalances_total", "Times that this worker gained or lost partitions.", _BY)
CONFLICTS = Counter("clickstream_conflicts_total", "Batches dropped because the store had moved on.", _BY)
OUTAGES = Counter("clickstream_outages_total", "Attempts that Kafka, the store or the registry did not answer.", _BY)
COMMIT_SECONDS = Histogram("clickstream_commit_seconds", "Time to compute and commit a batch.", _BY, buckets=_SECONDS)
DELAY_SECONDS = Histogram(
    "clickstream_delay_seconds", "Time from sending to commit, of each batch's oldest record.", _BY, buckets=_SECONDS
)
LAG_RECORDS = Gauge("clickstream_lag_records", "Records not yet committed in this worker's partitions.", _BY)
LAG_SECONDS = Gauge("clickstream_lag_seconds", "About how long the oldest of those has waited.", _BY)
PARTITIONS = Gauge("clickstream_partitions", "Partitions assigned to this worker.", _BY)
PAUSED = Gauge("clickstream_paused", "1 while the group is paused.", _BY)
RETENTION_SECONDS = Gauge("clickstream_retention_seconds", "The topic.retention setting.", _BY)

_BY_TYPE = [*_BY, "site", "event_type"]
COUNTED_EVENTS = Counter("clickstream_counted_events_total", "Events that the live numbers have counted.", _BY_TYPE)
REVENUE = Counter("clickstream_revenue_total", "Their positive amounts, in the pipeline's currency.", _BY_TYPE)
REFUNDS = Counter("clickstream_refunds_total", "Their negative amounts, without the sign.", _BY_TYPE)
PURCHASES = Counter("clickstream_purchases_total", "The sales among them, imports aside.", [*_BY, "site"])

OUTCOMES = Counter("clickstream_handler_outcomes_total", "What came of a handler's work.", [*_BY, "outcome"])
LEFT_OUT = Counter("clickstream_handler_left_out_total", "Matching events that it was not given.", [*_BY, "reason"])
TIMEOUTS = Counter("clickstream_handler_timeouts_total", "Attempts that ran out of time.", _BY)
THROTTLED = Counter("clickstream_handler_throttled_seconds_total", "Time that attempts waited for the rate.", _BY)
BACKLOG = Gauge("clickstream_handler_backlog", "Events and due timers in this worker that are not done.", _BY)
RUNNING = Gauge("clickstream_handler_running", "Users being worked on.", _BY)
OVERRUNNING = Gauge("clickstream_handler_overrunning", "Attempts that are past their timeout and still running.", _BY)
BREAKER_OPEN = Gauge("clickstream_handler_breaker_open", "1 while the circuit breaker is open.", _BY)


def start_handler_at_zero(group: str) -> None:
    TIMEOUTS.labels(group)
    THROTTLED.labels(group)
    for outcome in ("handled", "retry", "dead"):
        OUTCOMES.labels(group, outcome)


def start_at_zero(group: str, reasons: tuple[str, ...]) -> None:
    """A series that first appears at 1 shows no increase, and so raises no alert."""
    for metric in (EVENTS, DUPLICATES, REBALANCES, CONFLICTS, OUTAGES, COMMIT_SECONDS, DELAY_SECONDS):
        metric.labels(group)
    for metric in (LAG_RECORDS, LAG_SECONDS, PARTITIONS, PAUSED):
        metric.labels(group)
    for reason in reasons:
        DEAD_LETTERS.labels(group, reason)


TABLE_BUILDS = Counter("clickstream_table_builds_total", "Builds of the clean tables, done or failed.", ["outcome"])
UPKEEPS = Counter("clickstream_archive_upkeeps_total", "Rounds of the archive's upkeep, done or failed.", ["outcome"])
