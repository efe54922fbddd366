"""Write keys: whose events these are, and whether they may send them now."""

import base64
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from ...common.settings.servers import CollectorSettings, SourceSettings
from .drafts import Refusal


class Source:
    def __init__(self, settings: SourceSettings, workers: int) -> None:
        self.fields = {"site": settings.site} | ({"source": settings.source} if settings.source else {})
        self.is_cookieless = settings.cookieless
        self._origins = [origin.lower().rstrip("/") for origin in settings.origins]
        self._rate = self._tokens = settings.rate / workers if settings.rate else 0
        self._filled_at = time.monotonic()

    def admit(self, origin: str | None, events: int) -> None:
        """A batch may overdraw the rate, or one larger than a second's worth could never pass."""
        if origin and self._origins and not any(fnmatchcase(origin.lower(), known) for known in self._origins):
            raise Refusal(401, "origin_not_allowed", "This write key is not for this origin.")
        if self._rate:
            now = time.monotonic()
            self._tokens, self._filled_at = min(self._tokens + (now - self._filled_at) * self._rate, self._rate), now
            if self._tokens <= 0:
                raise Refusal(503, "rate_limited", "This write key is over its rate.")
            self._tokens -= events


class Sources:
    def __init__(self, settings: CollectorSettings, workers: int) -> None:
        self._by_key = {source.key: Source(source, workers) for source in settings.sources}
        self.is_open = not self._by_key

    def find(self, key: Any) -> Source | None:
        return self._by_key.get(key) if type(key) is str else None


def key_in(authorization: bytes) -> str | None:
    scheme, _, credentials = authorization.decode("latin-1").partition(" ")
    if scheme.lower() != "basic":
        return credentials or None
    with suppress(ValueError):
        return base64.b64decode(credentials + "==").decode().partition(":")[0]
