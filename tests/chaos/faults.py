"""The faults. Each function causes one, holds it, and returns the moment that it has lifted it."""

import signal
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from random import Random
from typing import NamedTuple

import psutil
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import NewTopic

from clickstream.schemas import ClickEvent, encode

from . import disks
from .checker import ACKNOWLEDGED, DAMAGED, MOST_DEATHS, POISON, TOPIC
from .clients import Clients
from .evidence import read_logs, read_tables
from .system import WORKERS, Stuck, System


class Scene(NamedTuple):
    system: System
    clients: Clients
    random: Random
    seconds: float

    def hold(self):
        self.system.sleep(self.seconds)


def kill_brokers(scene, count):
    system, victims = scene.system, scene.random.sample(scene.system.kafka.brokers, count)
    processes = [broker.process() for broker in victims]
    for process in processes:
        process.kill()
    scene.hold()
    for broker, process in zip(victims, processes, strict=True):
        process.wait()
        system.relaunch(broker)


def stop_broker(scene):
    (process := scene.random.choice(scene.system.kafka.brokers).process()).suspend()
    scene.hold()
    process.resume()


def kill(scene, role, count=1):
    fleet = scene.system.fleet
    _restart(scene, {name: fleet.end(name, signal.SIGKILL) for name in scene.random.sample(fleet.named(role), count)})


def _restart(scene, killed):
    scene.hold()
    for name, process in killed.items():
        process.wait()
        scene.system.fleet.start(name, *process.arguments)


def stop(scene, role):
    """A worker stays stopped until another has done its work."""
    system = scene.system
    process = system.fleet.running[scene.random.choice(system.fleet.named(role))]
    # On SQLite, one that stopped inside a transaction would hold up the other, as the docs say.
    with system.database.locked("store") if role == "handler" else nullcontext():
        process.send_signal(signal.SIGSTOP)
    _outlast(scene, role, process)


def stop_before_commit(scene, role):
    _outlast(scene, role, _stop_at(scene.system, role, role)[1])


def kill_build(scene):
    name = _stop_in_build(scene)[0]
    _restart(scene, {name: scene.system.fleet.end(name, signal.SIGKILL)})


def stop_build(scene):
    """It wakes only after the other worker has built newer tables."""
    process = _stop_in_build(scene)[1]
    scene.hold()
    scene.system.wait_until_built()
    process.send_signal(signal.SIGCONT)


def _stop_in_build(scene):
    system, moment = scene.system, scene.random.choice(("written", "saved", "published"))
    stopped = _stop_at(system, "archive", moment)
    system.tables_seen.append((f"in a build that had {moment}", read_tables(system.folder / "archive")))
    return stopped


def _stop_at(system, role, moment):
    """The name and the process of the worker that came to that moment first."""

    def stopped():
        workers = [(name, system.fleet.running[name]) for name in system.fleet.named(role)]
        with suppress(psutil.NoSuchProcess):
            return next((w for w in workers if psutil.Process(w[1].pid).status() == psutil.STATUS_STOPPED), None)

    (system.folder / f"stop-{moment}").touch()
    return system.wait(f"{role} to stop itself", stopped)


def _outlast(scene, role, process):
    scene.hold()
    if role in WORKERS:
        scene.system.wait_until_read([role])
    elif role == "bridge":
        scene.system.wait_until_bridged()
    process.send_signal(signal.SIGCONT)


def poison_handler(scene):
    """An event on which the handler kills its own process, with others of that user on both sides."""
    system, user = scene.system, f"poisoned-{scene.random.randrange(10**6)}"
    events = [scene.clients.event(scene.random, user) for _ in range(3)]
    events[1]["title"], name = POISON, events[1]["event_id"]

    def is_over():
        if (deaths := read_logs(system.folder)["deaths"].count(name)) > MOST_DEATHS:
            raise Stuck(f"{name} has killed {deaths} processes, and is still tried.")
        return system.database.query(f"SELECT 1 FROM clickstream_work WHERE status = 'failed' AND data LIKE '%{user}%'")

    collectors = list(system.collectors)
    system.wait("a 200", lambda: scene.clients.post(scene.random.choice(collectors), events) == ACKNOWLEDGED)
    system.wait(f"{name} to use up its attempts", is_over)


def join_and_leave(scene):
    """Each group gains a worker, and then loses an older one to SIGTERM."""
    system, fleet = scene.system, scene.system.fleet
    leaving = [scene.random.choice(fleet.named(role)) for role in WORKERS]
    joining = {f"{role}-{scene.random.randrange(10**6)}": what for role, what in WORKERS.items()}
    for name, what in joining.items():
        fleet.start(name, "work", what)
    for name in joining:
        system.wait(f"{name} to join", partial(fleet.has_begun, name))
    for process in [fleet.end(name, signal.SIGTERM) for name in leaving]:
        system.wait(f"{process.log.name} to leave", lambda process=process: process.poll() is not None)


def restart_database(scene):
    scene.system.database.crash()
    scene.hold()
    scene.system.database.start()


def lock_database(scene):
    """For longer than anyone waits for SQLite's lock."""
    with scene.system.database.locked("store"), scene.system.database.locked("shop"):
        scene.system.sleep(scene.seconds + 3)


def _proxies(scene, server):
    if server == "database":
        return [scene.system.database.proxy]
    proxies = list(scene.system.kafka.proxies.values())
    return scene.random.sample(proxies, scene.random.choice((1, len(proxies))))


def cut(scene, server):
    """Again and again, and each time after replies were held back, so that clients cannot know what was done."""
    proxies, end = _proxies(scene, server), time.monotonic() + scene.seconds
    while time.monotonic() < end:
        for step in (lambda proxy: proxy.replies.clear(), lambda proxy: proxy.cut()):
            scene.system.sleep(scene.random.uniform(0.1, 0.8))
            list(map(step, proxies))


def stall(scene, server):
    for proxy in (proxies := _proxies(scene, server)):
        scene.random.choice((proxy.requests, proxy.replies)).clear()
    scene.hold()
    for proxy in proxies:
        proxy.release()


def kill_cut_off_collectors(scene):
    """Both die right after a 200 that Kafka cannot have caused, so only the spool can hold that event."""
    system, proxies = scene.system, scene.system.kafka.proxies.values()
    for proxy in proxies:
        proxy.requests.clear()
    since = time.monotonic()
    system.wait("a 200 from the spool", lambda: scene.clients.acknowledged_since(since) & system.collectors.keys())
    kill(scene._replace(seconds=1), "collector", count=2)
    for proxy in proxies:
        proxy.cut()


def kill_cut_off_relays(scene):
    """Both die while one has sent rows that Kafka never gets."""
    for proxy in (proxies := scene.system.kafka.proxies.values()):
        proxy.requests.clear()
    scene.hold()
    kill(scene._replace(seconds=1), "relay", count=2)
    for proxy in proxies:
        proxy.cut()


def fill_spool(scene):
    """Kafka takes writes but its answers are held, while a few large events use up the room."""
    system, proxies = scene.system, scene.system.kafka.proxies.values()

    def post_ballast():
        events = [scene.clients.event(scene.random, f"ballast-{n}") | {"title": "x" * 400_000} for n in range(3)]
        scene.clients.post(scene.random.choice(list(system.collectors)), events)
        return (spool := system.spooled())["bytes"] >= spool["limit"]

    for proxy in proxies:
        proxy.replies.clear()
    system.wait("a full spool", post_ballast)
    post_ballast()
    scene.hold()
    for proxy in proxies:
        proxy.release()


def damage_records(scene):
    good = encode(ClickEvent(user_id="damaged", url="https://shop.example/"))
    values = [None, b"", b"plain text", b'{"page": ', b'{"timestamp": "never"}', good[:2] + bytes(8) + good[10:]]
    values += [good[: scene.random.randrange(11, 50)] for _ in range(6)]
    producer = Producer(
        {"bootstrap.servers": scene.system.kafka.bootstrap_servers, "message.timeout.ms": 0, "log_level": 0}
    )
    for value in values:
        producer.produce(TOPIC, value, f"damaged-{scene.random.randrange(100)}", headers={DAMAGED: "yes"})
    scene.system.wait("the damaged records to be stored", lambda: not producer.flush(0))


def new_topic(scene):
    name, admin = f"new-{scene.random.randrange(10**9)}", scene.system.cluster.admin
    copies = len(scene.system.kafka.brokers)

    def create():
        try:
            admin.create_topics([NewTopic(name, 12, copies, config={"min.insync.replicas": str(min(copies, 2))})])[
                name
            ].result()
        except KafkaException as error:
            if error.args[0].name() != "TOPIC_ALREADY_EXISTS":
                raise
        return True

    with scene.clients.producer(name) as produce:
        scene.system.wait(f"{name} to be made", create)
        for number in range(100):
            produce(scene.clients.event(scene.random, f"{name}-{number % 30}"))
            scene.system.sleep(0.005)


def replay(scene):
    scene.system.operate("replay")


class Fault(NamedTuple):
    cause: Callable[[Scene], None]
    takes: str = ""
    """What it needs for itself. Faults that need nothing in common may overlap."""
    store: str | None = None
    """If it needs this store, or the number of brokers that goes with it."""


ALONE = "everything"
FAULTS = {
    "kill-broker": Fault(partial(kill_brokers, count=1), "brokers"),
    "kill-two-brokers": Fault(partial(kill_brokers, count=2), "brokers", "postgresql"),
    "stop-broker": Fault(stop_broker, "brokers"),
    "lose-replica-tail": Fault(disks.lose_replica_tail, "brokers", "postgresql"),
    "lose-tail": Fault(disks.lose_tail, ALONE, "sqlite"),
    "fill-disk": Fault(disks.fill_disk, "brokers"),
    **{f"kill-{role}": Fault(partial(kill, role=role), role) for role in ("collector", "relay", "bridge", *WORKERS)},
    **{f"stop-{role}": Fault(partial(stop, role=role), role) for role in ("collector", "relay", "handler")},
    # A lost connection or a new generation would fail the stale commit before its offsets were compared.
    "stop-metrics": Fault(partial(stop_before_commit, role="metrics"), "metrics database replay"),
    "stop-archive": Fault(partial(stop_before_commit, role="archive"), "archive"),
    "stop-bridge": Fault(partial(stop_before_commit, role="bridge"), "bridge"),
    "kill-build": Fault(kill_build, "archive"),
    "stop-build": Fault(stop_build, "archive"),
    "poison-handler": Fault(poison_handler, "handler"),
    "join-and-leave": Fault(join_and_leave, " ".join(WORKERS)),
    "restart-database": Fault(restart_database, "database", "postgresql"),
    "lock-database": Fault(lock_database, "database", "sqlite"),
    "cut-kafka": Fault(partial(cut, server="kafka"), "kafka"),
    "stall-kafka": Fault(partial(stall, server="kafka"), "kafka"),
    "cut-database": Fault(partial(cut, server="database"), "database", "postgresql"),
    "stall-database": Fault(partial(stall, server="database"), "database", "postgresql"),
    "kill-cut-off-collectors": Fault(kill_cut_off_collectors, "kafka collector"),
    "kill-cut-off-relays": Fault(kill_cut_off_relays, "kafka relay"),
    "fill-spool": Fault(fill_spool, "kafka collector"),
    "damage-records": Fault(damage_records),
    "new-topic": Fault(new_topic),
    "replay": Fault(replay, "replay"),
}
