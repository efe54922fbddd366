"""Clients that send unique events, and the history of what they were told."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from functools import partial
from http.client import HTTPConnection, HTTPException
from itertools import count
from random import Random
from threading import Event, get_ident

import sqlalchemy as sa
from confluent_kafka import Producer

from clickstream.common.kafka.properties import producer_properties
from clickstream.producers import ClickProducer, DeliveryError, QueueFull, outbox
from clickstream.schemas import ClickEvent
from support import oracle

from .checker import ACKNOWLEDGED, BRIDGED, FAILED, REJECTED, TOPIC, UNKNOWN

_HTTP_CLIENTS, _USERS_EACH = 4, 12
_HTTP_TIMEOUT = 5
_THREADS = _HTTP_CLIENTS + 3


class Clients:
    """Each has users of its own, so that the history holds one user's sends in the order of the calls."""

    def __init__(self, system, seed):
        self._system, self._seed, self._ids = system, seed, count()
        self._began, self._first = time.monotonic(), int(time.time() * 1000) - 60 * oracle.HOUR
        self.history, self._at_rest = [], None

    @contextmanager
    def sending(self):
        done = Event()
        with ThreadPoolExecutor(_THREADS) as pool:
            try:
                clients = [pool.submit(self._post_until, done, number) for number in range(_HTTP_CLIENTS)]
                clients += [
                    pool.submit(way, done) for way in (self._produce_until, self._order_until, self._feed_until)
                ]
                yield
            except BaseException:
                self._system.halted.set()
                raise
            finally:
                done.set()
        for client in clients:
            client.result()

    @contextmanager
    def resting(self):
        self._at_rest = set()
        try:
            self._system.wait("the clients to rest", lambda: len(self._at_rest) == _THREADS)
            yield
        finally:
            self._at_rest = None

    def acknowledged_since(self, instant):
        """The ways in by which an event that was sent after the instant has been acknowledged."""
        sends = (send for send in self.history[-2000:] if send["began"] > instant and send["topic"] == TOPIC)
        return {send["via"] for send in sends if send["outcome"] == ACKNOWLEDGED}

    def event(self, random, user):
        """Event time runs 600 times as fast, so that sessions end and days turn. A tenth of the events are late.

        Users with an odd number sign in, on the browsers of a few with an even one. Some of those
        browsers are new each hour and get their sign-in in the next, which gives earlier events to another person.
        """
        elapsed = int((time.monotonic() - self._began) * 600_000) % (58 * oracle.HOUR)
        late = random.randrange(3 * oracle.HOUR) if random.random() < 0.1 else 0
        ours = {"event_id": f"e{next(self._ids)}", "user_id": user}
        hour, is_new_browser = elapsed // oracle.HOUR, random.random() < 0.3
        if user[-1] in "13579":
            browser = f"web{random.randrange(2)}-{int(user[-1]) - 1}" + f"-hour-{hour - 1}" * is_new_browser
            ours["anonymous_id"] = random.choice((None, *[browser] * 4))
        elif is_new_browser and user.startswith("web"):
            ours["user_id"] = ours["anonymous_id"] = f"{user}-hour-{hour}"
        return oracle.random_event(random, self._first + elapsed - late) | ours

    def post(self, collector, events):
        """Returns the outcome of the request."""
        sends = [self._begin(collector, TOPIC, event) for event in events]
        try:
            status, reply = _post(self._system.collectors[collector], list(map(_in_ordinary_units, events)))
        except ConnectionRefusedError:
            status, reply = None, {"code": "no connection"}
        except (OSError, HTTPException):
            return UNKNOWN
        if status != 200:
            # A collector whose spool fails may have given the events to Kafka first, and had no answer.
            outcome = UNKNOWN if reply["code"] == "spool_failed" else FAILED
            for send in sends:
                send.update(outcome=outcome, why=reply["code"])
            return outcome
        for index, send in enumerate(sends):
            send["outcome"] = REJECTED if index in [bad["index"] for bad in reply["rejected"]] else ACKNOWLEDGED
        return ACKNOWLEDGED

    @contextmanager
    def producer(self, topic):
        """Gives a function to send an event with, which also notes the receipts that have come."""
        # The queue is short, so that an outage fills it.
        producer = ClickProducer(self._system.settings, topic=topic, client={"queue.buffering.max.messages": 100})
        waiting = []

        def settle():
            for send, receipt in [pair for pair in waiting if pair[1].done()]:
                waiting.remove((send, receipt))
                try:
                    send.update(position=list(receipt.result(0)[1:]), outcome=ACKNOWLEDGED)
                except DeliveryError as error:
                    send["why"] = str(error)
            return not waiting

        def produce(event):
            send = self._begin("producer", topic, event)
            try:
                waiting.append((send, producer.send(ClickEvent(**_in_ordinary_units(event)))))
            except QueueFull:
                send.update(outcome=FAILED, why="queue full")
            settle()

        try:
            yield produce
            self._system.wait(f"the receipts for {topic}", settle)
        finally:
            with suppress(DeliveryError):
                producer.close(0)

    def _begin(self, via, topic, event):
        send = {"via": via, "topic": topic, "event": event, "began": time.monotonic(), "outcome": UNKNOWN}
        self.history.append(send)
        return send

    def _turns(self, done, pause):
        while not done.wait(pause()):
            if (at_rest := self._at_rest) is None:
                yield
            else:
                at_rest.add(get_ident())

    def _post_until(self, done, number):
        random, collectors, taken = Random(f"{self._seed} {number}"), list(self._system.collectors), []
        for _ in self._turns(done, lambda: random.uniform(0, 0.5)):
            users = random.sample(range(_USERS_EACH), random.randint(1, 3))
            events = [self.event(random, f"web{number}-{user}") for user in users]
            if random.random() < 0.02:
                events[0]["origin"] = "invalid"
            outcome = self.post(random.choice(collectors), events)
            if outcome == UNKNOWN and random.random() < 0.7:  # The others stay unknown for good.
                outcome = self.post(random.choice(collectors), events)
            if outcome == ACKNOWLEDGED:
                taken.append(events)
                if random.random() < 0.05:  # Often in a later commit than its first copy, or after a fault.
                    self.post(random.choice(collectors), random.choice(taken[-20:]))

    def _produce_until(self, done):
        random = Random(f"{self._seed} producer")
        with self.producer(TOPIC) as produce:
            for _ in self._turns(done, lambda: 0.08):
                event = self.event(random, f"app-{random.randrange(2 * _USERS_EACH)}")
                for _ in range(1 + (random.random() < 0.03)):
                    produce(event)

    def _feed_until(self, done):
        """Another system, which writes JSON of its own shape to the topic that is bridged."""
        random = Random(f"{self._seed} bridge")
        producer = Producer(producer_properties(self._system.direct))

        def note(send, error, message):
            if not error and message.offset() is not None:
                send["outcome"] = ACKNOWLEDGED

        for _ in self._turns(done, lambda: 0.15):
            event = self.event(random, f"legacy-{random.randrange(_USERS_EACH)}")
            send = self._begin("bridge", TOPIC, event := event | {"source": event["source"] or "legacy"})
            value = json.dumps({"data": _in_ordinary_units(event)}, default=str)
            producer.produce(BRIDGED, value, event["user_id"], on_delivery=partial(note, send))
            # So that nothing is on its way while the clients rest.
            while producer.flush(0.2) and not self._system.halted.is_set():
                pass

    def _order_until(self, done):
        """An application, which adds orders and their events in one transaction. It rolls a tenth of them back."""
        random, url = Random(f"{self._seed} outbox"), self._system.database.proxied["shop"]
        engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
        with engine.begin() as connection:
            connection.execute(sa.text("CREATE TABLE orders (id text)"))
        for _ in self._turns(done, lambda: random.uniform(0, 0.5)):
            events = [self.event(random, f"shop-{random.randrange(_USERS_EACH)}") for _ in range(random.randint(1, 3))]
            sends, is_kept = [self._begin("outbox", TOPIC, event) for event in events], random.random() > 0.1
            with suppress(sa.exc.DBAPIError), engine.connect() as connection:
                for event in events:
                    connection.execute(sa.text("INSERT INTO orders VALUES (:event_id)"), event)
                    outbox.add(connection, ClickEvent(**_in_ordinary_units(event)))
                connection.commit() if is_kept else connection.rollback()
                for send in sends:
                    send.update({"outcome": ACKNOWLEDGED} if is_kept else {"outcome": FAILED, "why": "rolled back"})
        engine.dispose()


def _post(port, body):
    with closing(HTTPConnection("127.0.0.1", port, timeout=_HTTP_TIMEOUT)) as connection:
        connection.request("POST", "/v1/events", json.dumps(body, default=str))
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read())


def _in_ordinary_units(event):
    return event | {"revenue": event["revenue"] and Decimal(event["revenue"]) / 10_000}
