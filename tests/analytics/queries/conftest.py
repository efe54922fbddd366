"""One archive of seeded traffic, most of which the tables have taken in."""

import threading
from datetime import UTC, datetime
from random import Random
from types import SimpleNamespace

import pytest

from clickstream.common import Settings
from clickstream.consumers.tables.building import build
from support import oracle
from support.archive import write_archive
from support.oracle import MINUTE
from support.people import START, traffic, understood

FILTERS = {
    (): lambda event: True,
    ("channel=Email",): lambda event: event["channel"] == "Email",
    ("properties.plan!=pro",): lambda event: event["properties.plan"] != "pro",
    ("country=DE", "country=", "source=web"): lambda event: event["country"] != "JP" and event["source"] == "web",
    ("browser~FIRE", "page!~caf"): lambda event: event["browser"] == "Firefox" and "caf" not in event["page"],
}


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    settings = Settings(data_dir=tmp_path_factory.mktemp("world"), ignored_referrers=oracle.IGNORED_REFERRERS)
    log = traffic(Random(7))
    write_archive(settings, log[:-300])
    build(settings, threading.Event())
    write_archive(settings, log[-300:])
    events = understood(log)

    def question(seed):
        """A query's arguments, with the site's events, and tests for its range and its filters."""
        random = Random(seed)
        site, filters = random.choice((None, "default", "blog")), list(FILTERS)[seed % len(FILTERS)]
        # At an event's own time, so that the edges matter.
        early, late = (random.choice(part)["timestamp"] for part in (events[:900], events[-900:]))
        start, end = random.choice((None, early, early)), random.choice((None, late, late))
        times = {"start": start, "end": end}
        times = {name: at and datetime.fromtimestamp(at / 1000, UTC) for name, at in times.items()}
        return SimpleNamespace(
            random=random,
            arguments={"site": site, "filters": filters, **times},
            events=[event for event in events if site in (None, event["site"])],
            start=start,
            end=end,
            in_range=lambda event: (start or 0) <= event["timestamp"] < (end or 2**60),
            matches=FILTERS[filters],
        )

    return SimpleNamespace(settings=settings, log=log, events=events, question=question)


@pytest.fixture
def archived(offline):
    """Settings with an archive of these events, each a minute after the last unless it says otherwise."""

    def archived(*events, settings=offline):
        blank = dict.fromkeys(oracle.random_event(Random(0), 0)) | {"site": "default", "event_type": "page_view"}
        log = [
            blank | {"event_id": f"e{n}", "user_id": "ann", "timestamp": START + n * MINUTE} | event
            for n, event in enumerate(events)
        ]
        write_archive(settings, log)
        return settings

    return archived
