"""Every Prometheus metric of a collector."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 5)

EVENTS = Counter("clickstream_collector_records_total", "Records acknowledged, by where they are safe.", ["store"])
REJECTED = Counter("clickstream_collector_rejected_total", "Events among those that were dead-lettered.")
UNREADABLE_REVENUE = Counter("clickstream_collector_unreadable_revenue_total", "Events kept without their amount.")
REFUSALS = Counter("clickstream_collector_refusals_total", "Requests turned away.", ["code"])
FALLBACKS = Counter("clickstream_collector_fallbacks_total", "Requests sent to the spool.", ["reason"])
COOKIELESS_WARNINGS = Counter(
    "clickstream_collector_cookieless_warnings_total", "Requests that a cookieless source warned.", ["code"]
)
SALTS_UNSHARED = Gauge("clickstream_collector_salts_unshared", "Salts that Kafka has not confirmed as everyone's.")
SECONDS = Histogram("clickstream_collector_request_seconds", "Time to a request's 200.", buckets=_SECONDS)
IN_FLIGHT = Gauge("clickstream_collector_in_flight", "Requests that await their answer.")
BREAKER_OPEN = Gauge("clickstream_collector_breaker_open", "1 while events go to the spool.")
SPOOL_BYTES = Gauge("clickstream_collector_spool_bytes", "The size of what the spool holds.")
