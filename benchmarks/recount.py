"""Recounting one day of thirty against a full replay, each as a whole process, once one user's events are gone."""

import argparse
import threading
import time

import polars as pl
from harness import WORK, check_totals, cluster, measure
from workload import IS_BOT, fill, totals, varied

from clickstream.common.times import DAY, HOUR, now_ms
from clickstream.consumers.archive.rewriting import Selection, rewrite
from clickstream.consumers.store import Store
from clickstream.consumers.store.scrub import scrub

_DAYS = 30
_RECOUNT = (
    "import sys, threading; from clickstream.admin.replay import recount; "
    "from clickstream.common.settings import load_settings; "
    "recount(load_settings(), list(map(int, sys.argv[1:])), threading.Event())"
)


def month(each_day: int) -> pl.DataFrame:
    """One day's traffic again and again, with other ids."""
    day = varied(each_day, span=DAY)
    day = day.with_columns(pl.col("timestamp", "received_at") - now_ms() % DAY)
    ids, times = pl.col("event_id", "user_id", "anonymous_id"), pl.col("timestamp", "received_at")
    return pl.concat(day.with_columns(ids + f"-{n}", times - n * DAY) for n in reversed(range(_DAYS)))


def main(each_day: int) -> None:
    with cluster() as settings:
        fill(settings, events := month(each_day))
        for group in ("archive", "metrics"):
            measure(settings, *WORK, group, "--drain")
        noon = (now_ms() // DAY - _DAYS // 2) * DAY + 12 * HOUR
        user = events.filter(~IS_BOT, pl.col("timestamp").is_between(noon, noon + HOUR))["user_id"][0]
        touched = rewrite(settings, Selection(["user_id"], lambda rows: rows["user_id"] == user))
        hours, expected = {at // HOUR for at in touched.times}, totals(events.filter(pl.col("user_id") != user))
        print(f"{len(events):,} events. {touched.rows} are removed, in {len(hours)} hour(s).")
        commands = {"Recount": ("-c", _RECOUNT, *hours), "Full replay": (*WORK[:2], "replay")}
        for name, command in commands.items():
            cost = measure(settings, *command)
            check_totals(settings, expected)
            print(f"{name:12}{cost.cpu:6.1f} CPU s, {cost.wall:6.1f} s, peak {cost.peak_mib:,.0f} MiB", flush=True)
            if name == "Recount":
                with Store(settings) as store:
                    began = time.process_time()
                    scrub(store, threading.Event())
                size = (settings.data_dir / "store.db").stat().st_size
                print(f"{'Scrub':12}{time.process_time() - began:6.1f} CPU s, for {size >> 20} MiB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each-day", type=int, default=100_000, help="events")
    main(parser.parse_args().each_day)
