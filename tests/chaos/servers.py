"""The brokers and the databases. The product reaches each server only through a proxy."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager, nullcontext, suppress
from random import SystemRandom

import psutil
import psycopg

from clickstream.admin.local import LocalKafka
from clickstream.admin.local.broker import is_free
from support.postgres import Postgres, new_database
from support.proxy import Proxy


def free_port():
    """Below the range of outgoing connections, so that it is still free when a killed server comes back."""
    return next(filter(is_free, SystemRandom().sample(range(10_000, 20_000), 100)))


class Brokers(LocalKafka):
    """Each has a second listener, and advertises its proxy for that one. Replication is direct."""

    def __init__(self, folder, count):
        super().__init__(folder, throwaway=True)
        self._ports = {number: free_port() for number in range(1, count + 1)}
        self.proxies = {number: Proxy(port) for number, port in self._ports.items()}
        self.proxied = ",".join(f"127.0.0.1:{proxy.port}" for proxy in self.proxies.values())

    def launch(self, broker):
        """Unlike `start`, it does not wait, and leaves the other brokers as they are."""
        broker.launch(self._java(), self._layout()["cluster_id"], self._configuration(broker))

    def close(self):
        for process in filter(None, (broker.process() for broker in self.brokers)):
            with suppress(psutil.NoSuchProcess):
                process.resume()
        self.stop()
        for proxy in self.proxies.values():
            proxy.close()
        for broker in self.brokers:  # Its log stays. The records are in the evidence.
            shutil.rmtree(broker.folder / "data", ignore_errors=True)

    def _configuration(self, broker):
        usual = super()._configuration(broker)
        ports = {"listeners": self._ports[broker.id], "advertised.listeners": self.proxies[broker.id].port}
        added = {key: f"{usual[key]},PROXIED://127.0.0.1:{port}" for key, port in ports.items()}
        protocols = ",".join(f"{name}:PLAINTEXT" for name in ("PLAINTEXT", "CONTROLLER", "PROXIED"))
        return usual | added | {"listener.security.protocol.map": protocols}


class SqliteFiles:
    """The store, and the database of an application that has an outbox."""

    def __init__(self, folder):
        self._files = {"store": folder / "store.db", "shop": folder / "shop.db"}
        self.urls = self.proxied = {name: f"sqlite:///{file}" for name, file in self._files.items()}

    def open(self):
        self.query("PRAGMA journal_mode = WAL", "shop")

    def query(self, text, name="store"):
        with closing(sqlite3.connect(self._files[name], timeout=30)) as connection:
            return connection.execute(text).fetchall()

    @contextmanager
    def locked(self, name):
        """Meanwhile nobody else is inside a transaction that writes."""
        with closing(sqlite3.connect(self._files[name], timeout=120, isolation_level=None)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    def close(self):
        pass


class PostgresServer(Postgres):
    """The same two databases, on one server."""

    def __init__(self, folder):
        self._log, self._folder, self.proxy = folder / "postgres.log", None, None

    def open(self):
        self.__enter__()
        self.proxy, self.urls = Proxy(self._port), {"store": self.url, "shop": new_database(self.url)}
        self.proxied = {name: url.replace(f":{self._port}/", f":{self.proxy.port}/") for name, url in self.urls.items()}

    def query(self, text, name="store"):
        with psycopg.connect(self.urls[name], connect_timeout=30) as connection:
            return connection.execute(text).fetchall()

    def locked(self, _name):
        """Not needed: PostgreSQL ends the transaction of a stopped process."""
        return nullcontext()

    def close(self):
        """Also after an `open` that was interrupted."""
        if self.proxy:
            self.proxy.close()
        if self._folder:
            with suppress(FileNotFoundError):
                shutil.copy(self._folder / "log", self._log)
            self.__exit__()

    def _run(self, program, *arguments):
        """In silence, and in a session of its own, so that Ctrl-C cannot break off the clean-up."""
        subprocess.run(
            [self._programs / program, *arguments, "-D", "data"],
            cwd=self._folder,
            user="nobody" if os.geteuid() == 0 else None,
            env=os.environ | {"PGCTLTIMEOUT": "180"},
            stdout=subprocess.DEVNULL,
            start_new_session=True,
            check=True,
        )
