"""A real PostgreSQL on loopback, from conda-forge."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path
from random import SystemRandom

import psycopg

from clickstream.admin.local import toolchain
from clickstream.admin.local.broker import is_free

# It refuses to run as root, and `nobody` cannot enter root's home.
_AS_ROOT = os.geteuid() == 0


class Postgres:
    options = "-c fsync=off"

    def __enter__(self):
        parent = Path(tempfile.gettempdir(), "clickstream-tools") if _AS_ROOT else None
        self._programs = toolchain.conda_packages("postgresql", ["postgresql >=17,<19"], parent) / "bin"
        self._folder = Path(tempfile.mkdtemp(prefix="clickstream-postgres-"))
        (self._folder / "password").write_text("secret")
        if _AS_ROOT:
            shutil.chown(self._folder, "nobody")
        self._port = next(filter(is_free, SystemRandom().sample(range(20_000, 32_000), 100)))
        self.url = f"postgresql://clickstream:secret@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "-U", "clickstream", "--pwfile=password", "--auth=scram-sha-256", "-EUTF8", "--no-sync")
        self.start()
        return self

    def start(self):
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= {self.options}"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def __exit__(self, *_):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments, "-D", "data"]
        user = "nobody" if _AS_ROOT else None
        subprocess.run(command, cwd=self._folder, user=user, stdout=subprocess.DEVNULL, check=True)


class SharedPostgres(Postgres):
    """For hundreds of databases, each used for seconds. Autovacuum would start a process for each, every minute."""

    options = f"{Postgres.options} -c autovacuum=off"


def new_database(url):
    """The URL of an empty database on the same server."""
    name = f"d{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0]}/{name}"
