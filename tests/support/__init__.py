"""What the tests share."""

import os
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "clickstream.admin.cli"]

on_both_databases = pytest.mark.parametrize("database", ["sqlite", "postgresql"])
on_both_storages = pytest.mark.parametrize("storage", ["folder", "s3"])
on_postgresql = pytest.mark.parametrize("database", ["postgresql"])
"""For a costly test whose neighbours run the same statements on SQLite."""


def on_seeds(sqlite, postgresql):
    """So many seeds on each database, and none on both."""
    databases = ["sqlite"] * sqlite + ["postgresql"] * postgresql
    return pytest.mark.parametrize(("seed", "database"), list(enumerate(databases)))


def wait_for(condition, seconds=90):
    """The condition's first true value. A costly one is asked less often, to leave the CPU to what is awaited."""
    deadline = time.monotonic() + seconds
    while True:
        used = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(min(0.05 + 8 * (time.thread_time() - used), 0.5))


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")
