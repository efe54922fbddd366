"""Running an app: each of its consumers on a thread of its own, so that none can hold up another."""

import threading
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from functools import partial

from ...common.backoff import LONGEST_RESTART_SECONDS, when_available
from ...common.errors import ClickstreamError
from ...common.health import Health
from ...common.kafka.cluster import Cluster
from ...common.settings import Settings
from ...common.web import serving
from ...producers.outbox.relay import Relay
from ..app.aggregates import AggregateProjection
from ..app.app import App, consumers_of
from ..app.cron import Cron
from ..app.declarations import Aggregate, Handler
from ..app.dispatcher import Dispatcher
from ..app.handlers import HandlerProjection
from ..app.isolation import Isolation
from ..app.keyed import KeyedProjection
from ..app.loading import app_name, load_app
from ..app.repartition import Repartitioner
from ..app.roster import record_app, review_groups
from ..erasure.store import take_in
from ..erasure.topic import read_list
from ..store import Store
from ..store.groups import report_trouble
from ..store.pending_work import has_work_due
from .loops import Loops
from .members import end_offsets, has_drained, run_member
from .projection import Projection


def work_app(
    app: App | str,
    settings: Settings,
    stop: threading.Event,
    *,
    only: Collection[str] = (),
    drain: bool = False,
    allow_dead_letters: bool = False,
    skip_lost: bool = False,
) -> None:
    """Be one member of each of the app's groups until `stop` is set or, with `drain`, until all have caught up."""
    name, loaded = (app_name(app), load_app(app)) if isinstance(app, str) else (None, app)
    consumers = [consumer for consumer in consumers_of(loaded, only) if consumer.patterns or not drain]
    options = {"allow_dead_letters": allow_dead_letters, "skip_lost": skip_lost}
    health, ends, isolation = Health(), end_offsets(settings), Isolation()
    with serving(health, settings.worker.host, settings.worker.port):
        # Each consumer's thread keeps a connection busy, and the relay's one more.
        threads = sum(2 if isinstance(each, Handler) and each.key else 1 for each in consumers)
        pooled = settings.replace(store={"pool_size": max(settings.store.pool_size, threads + 1)})
        if not (store := when_available(partial(Store, pooled), stop, health)):
            return

        def open_group(consumer: Aggregate | Handler) -> AggregateProjection | Dispatcher:
            if isinstance(consumer, Aggregate):
                return AggregateProjection(settings, store, consumer, None, allow_dead_letters)
            return Dispatcher(settings, store, consumer, isolation=isolation)

        def open_handler(dispatcher: Dispatcher, part: Health, closing: ExitStack) -> HandlerProjection:
            if not (handler := dispatcher.attempts.handler).key:
                return HandlerProjection(settings, store, dispatcher)
            first_step, its = Repartitioner(settings, store, handler, allow_dead_letters=allow_dead_letters), Health()
            keyed = KeyedProjection(settings, store, dispatcher, first_step)
            part.check = lambda: dispatcher.trouble() or its.unready()
            closing.enter_context(keyed.fed(lambda end: run_member(settings, first_step, end, its, None, **options)))
            return keyed

        def consume(consumer: Aggregate | Handler, part: Health) -> None:
            if not (opened := when_available(partial(open_group, consumer), stop, part)):
                return
            dispatcher = opened if isinstance(opened, Dispatcher) else None

            def drained(projection: Projection, offsets: Mapping[int, int]) -> bool:
                goal = projection.drain_goal(ends) if isinstance(projection, HandlerProjection) else ends
                if goal is None or not has_drained(store, projection, offsets, goal):
                    return False
                if isinstance(projection, AggregateProjection):
                    return projection.has_settled()
                with store.snapshot() as connection:
                    return not (dispatcher and has_work_due(connection, dispatcher.generation))

            with ExitStack() as closing:
                if dispatcher:
                    part.check = dispatcher.trouble
                    closing.callback(dispatcher.close)  # Its threads, if it fails before its loop begins.
                when_available(partial(record_app, store, opened.group, name), stop, part)
                if dispatcher and not consumer.patterns:
                    return Cron(settings, store, dispatcher).run(stop, part)
                if isinstance(opened, Dispatcher):
                    opened = when_available(partial(open_handler, opened, part, closing), stop, part)
                if opened:
                    run_member(settings, opened, stop, part, partial(drained, opened) if drain else None, **options)

        def report(consumer: str, trouble: str) -> None:
            with suppress(ClickstreamError), store.transaction() as connection:
                report_trouble(connection, settings.group(consumer), trouble, LONGEST_RESTART_SECONDS + 15)

        with store:
            declared, running = ([c.name for c in some] for some in (consumers_of(loaded), consumers))
            when_available(partial(review_groups, settings, store, name, declared, running), stop, health)
            # Before the relay sends what a restored store has in its outbox.
            when_available(lambda: take_in(settings, store, read_list(Cluster(settings))), stop, health)
            loops = Loops(health, report, retries=not drain)
            each = {consumer.name: partial(consume, consumer) for consumer in consumers}
            loops.run(each, lambda ended, part: Relay(settings, store, part).run(ended), stop)
            if drain and not stop.is_set():
                Relay(settings, store).run(stop, drain=True)
            loops.raise_failures()
