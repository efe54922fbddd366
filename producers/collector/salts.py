"""Each day's random salt, from the day before until an hour after its own.

Kafka's is the one that counts. A machine's processes share a copy in files, which serves while Kafka is down.
"""

import logging
import math
import re
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta

import filelock

from ...common.errors import ClickstreamError
from ...common.salt_files import SALT_BYTES, destroy_expired_salts, read_salt, salt_folder, write_salt
from ...common.settings import Settings
from ...common.times import HOUR, from_ms, now_ms, to_ms
from . import instruments
from .salt_topic import Salt, agree

log = logging.getLogger(__name__)

_GRACE = HOUR
"""For events from before midnight that come, or come again, after it."""
_TURN_SECONDS, _RETRY_SECONDS, _RECHECK_SECONDS, _START_SECONDS = 1, 5, 300, 15
_UNSHARED = "The salts cannot be agreed on, so other machines may count a visitor again"
_UNSTORED = "The salts cannot be kept on disk, so a restart without Kafka counts visitors again"


class Salts:
    def __init__(self, settings: Settings, clock: Callable[[], int] = now_ms) -> None:
        self._settings, self._zone, self._clock = settings, settings.zone, clock
        self._lock, self._stop, self._has_tried = threading.Lock(), threading.Event(), threading.Event()
        self._salts: dict[date, Salt] = {}
        self._agreed: dict[date, bytes] = {}
        self._problems: dict[str, str | None] = {}
        self._thread = threading.Thread(target=self._tend_until_stopped, name="salts", daemon=True)

    def start(self) -> None:
        """Returns once Kafka has been asked, or the first visitors could get a salt that is nobody else's."""
        self._renew()
        self._thread.start()
        self._has_tried.wait(_START_SECONDS)

    def close(self) -> None:
        self._stop.set()
        self._thread.join(5)

    def day_of(self, instant: int) -> date:
        return from_ms(instant, self._zone).date()

    def of(self, day: date) -> tuple[date, bytes]:
        """That day and its salt or, if that is destroyed, today and today's. It never waits for Kafka."""
        now = self._clock()
        if (salt := self._salts.get(day)) and now < salt.expires:
            return day, salt.value
        today = self.day_of(now)
        return today, (self._salts.get(today) or self._renew(now=now)[today]).value

    def share(self) -> None:
        """Take Kafka's salts, after offering ours for the days that have none."""
        try:
            self._agreed = agree(self._settings, self._renew())
        except ClickstreamError as error:
            self._report(_UNSHARED, error)
        else:
            self._report(_UNSHARED, None)
            self._renew(self._agreed)

    def _tend_until_stopped(self) -> None:
        asked_at = -math.inf
        while True:
            try:
                self._renew()
                # Salts that are agreed are asked for too, as the topic may have been lost.
                if time.monotonic() - asked_at >= (_RETRY_SECONDS if self._unshared() else _RECHECK_SECONDS):
                    asked_at = time.monotonic()
                    self.share()
            except Exception:  # Or no salt would be destroyed any more.
                log.exception("The salts could not be renewed.")
            instruments.SALTS_UNSHARED.set(self._unshared())
            self._has_tried.set()
            if self._stop.wait(_TURN_SECONDS):
                return

    def _unshared(self) -> int:
        return sum(self._agreed.get(day) != salt.value for day, salt in self._salts.items())

    def _renew(self, agreed: Mapping[date, bytes] = {}, now: int | None = None) -> dict[date, Salt]:
        """Destroy those that have expired, and make those that are missing."""
        now = now or self._clock()
        today = self.day_of(now)
        days = sorted({self.day_of(now - _GRACE), today, today + timedelta(days=1)})
        with self._lock:
            ours = {day: salt.value for day, salt in self._salts.items()} | dict(agreed)
            salts = {day: Salt(ours.get(day) or secrets.token_bytes(SALT_BYTES), self._expiry(day)) for day in days}
            problem = None
            try:
                self._share_with_this_machine(salts, agreed, now)
            except OSError as error:
                problem = error
            self._report(_UNSTORED, problem)
            self._salts, self._agreed = salts, {day: salt for day, salt in self._agreed.items() if day in salts}
        return salts

    def _share_with_this_machine(self, salts: dict[date, Salt], agreed: Mapping[date, bytes], now: int) -> None:
        """Kafka's salt goes before a file's, and that before ours."""
        data_dir = self._settings.data_dir
        destroy_expired_salts(data_dir, now)
        salt_folder(data_dir).mkdir(0o700, parents=True, exist_ok=True)
        with filelock.FileLock(salt_folder(data_dir) / "lock", timeout=2):
            for day, salt in salts.items():
                if (stored := read_salt(data_dir, day)) and day not in agreed:
                    salts[day] = salt._replace(value=stored)
                elif stored != salt.value:
                    write_salt(data_dir, day, salt.expires, salt.value)

    def _expiry(self, day: date) -> int:
        return to_ms(datetime.combine(day + timedelta(days=1), datetime.min.time()), self._zone) + _GRACE

    def _report(self, consequence: str, error: Exception | None) -> None:
        """Once for each cause, whose timings and ports may differ."""
        cause = re.sub(r"\d+", "", str(error)) if error else None
        if cause and self._problems.get(consequence) != cause:
            log.warning("%s. %s", consequence, " ".join(str(error).splitlines()))
        self._problems[consequence] = cause
