"""Events as a collector stores them for a site with cookies, and for one that gave them up."""

from datetime import UTC, datetime, timedelta

from clickstream.producers import ClickProducer
from clickstream.schemas import ClickEvent
from support.pipeline import drain, drain_archive

FIRST = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=2)


def daily(day, number):
    return f"cookieless-{FIRST + timedelta(days=day):%Y-%m-%d}-{number:020x}"


def two_sites():
    """The blog is cookieless from `FIRST` on. Ann signs in there on both days."""

    def event(site, day, anonymous_id, user_id=None, **fields):
        ids = {"anonymous_id": anonymous_id, "user_id": user_id or anonymous_id}
        return ClickEvent(site=site, timestamp=FIRST + timedelta(days=day, hours=12), **ids, **{"url": "/"} | fields)

    return [
        event("blog", -2, "cookie-1", url="/old"),
        *(event("blog", day, daily(day, number)) for day, number in [(0, 1), (0, 2), (0, 3), (1, 4), (1, 5)]),
        event("blog", 0, daily(0, 3), "ann", event_type="identify"),
        event("blog", 1, daily(1, 5), "ann", event_type="purchase"),
        *(event("shop", day, "cookie-2", "bob") for day in (0, 1)),
    ]


def count_and_archive(settings, events):
    with ClickProducer(settings) as producer:
        for event in events:
            producer.send(event)
    drain(settings)
    drain_archive(settings)
