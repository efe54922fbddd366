"""The anonymous id that the collector gives a visitor without a cookie: `cookieless-2026-01-31-` and a hash.

The event itself thus says that its visitor lasts for one day, to readers that lack the collector's settings.
"""

import re
from datetime import date
from typing import Any

PREFIX = "cookieless-"
HASH_BYTES = 10

_ID = re.compile(rf"{PREFIX}([0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}})-[0-9a-f]{{{2 * HASH_BYTES}}}")


def daily_id(day: date, digest: bytes) -> str:
    return f"{PREFIX}{day}-{digest.hex()}"


def day_in(value: Any) -> str | None:
    """Its day in ISO 8601, if it is such an id."""
    return found[1] if type(value) is str and (found := _ID.fullmatch(value)) else None
