"""An app that keeps all it can of everyone, and ways to look for a marker and to go back to a backup."""

import os
import shutil
import sqlite3
import subprocess
import uuid
from contextlib import closing

import psycopg
import sqlalchemy as sa

from clickstream.consumers import App
from clickstream.consumers.archive.files import sizes
from clickstream.consumers.archive.log import read
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.store import Store

APP = "support.erasing:app"
app = App()


@app.aggregate("note", users=True)
def notes(event):
    yield event.properties["text"], 1


@app.handler("note", start="beginning", attempts=1)
def remember(event, ctx):
    if event.properties.get("fails"):
        raise ValueError(f"cannot take {event.user_id}")
    ctx.state["text"] = event.properties["text"]
    ctx.schedule("remind", after="1h", properties=event.properties)


@app.handler("note", start="beginning", key=lambda event: event.properties["card"], attempts=1)
def by_card(event, ctx):
    if event.properties.get("fails"):
        raise ValueError(f"cannot take {event.user_id}")
    ctx.state["notes"] = ctx.state.get("notes", 0) + 1
    ctx.schedule("review", after="1h", properties=event.properties)


def store_bytes(settings):
    """SQLite's files, the spool's too, and every row of PostgreSQL."""
    # Another process reads them: closing one here would drop the locks that SQLite holds on it in this one.
    files = [os.devnull, *settings.data_dir.glob("**/*.db*")]
    found = [subprocess.run(["cat", *files], capture_output=True, check=False).stdout]
    with Store(settings) as store, store.snapshot() as connection:
        for name in [] if store.is_sqlite else sa.inspect(connection).get_table_names():
            found += (repr(row[:]).encode() for row in connection.exec_driver_sql(f"SELECT * FROM {name}"))
    return b"\n".join(found)


def back_up_store(settings, folder):
    """Returns a function that restores it, and gives the settings. No worker may be running at either time."""
    if settings.store.url:
        url, name = settings.store.url.get_secret_value(), f"d{uuid.uuid4().hex}"
        server, _, original = url.rpartition("/")
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [original])
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {original}")
        return lambda now: now.replace(store={"url": f"{server}/{name}"})
    file, backup = settings.data_dir / "store.db", folder / f"{uuid.uuid4().hex}.backup"
    with closing(sqlite3.connect(file)) as source, closing(sqlite3.connect(backup)) as target:
        source.backup(target)

    def restore(now):
        for part in settings.data_dir.glob("store.db*"):
            part.unlink()
        shutil.copy(backup, file)
        return now

    return restore


def back_up_archive(settings):
    """The same, for the archive. It is restored to a new place."""
    archive = Archive(settings)
    copy = settings.replace(archive={"url": f"{archive.name}-{uuid.uuid4().hex}"})
    for name in sizes(archive):
        Archive(copy).write(name, read(archive.files, name))
    return lambda now: now.replace(archive={"url": copy.archive.url})
