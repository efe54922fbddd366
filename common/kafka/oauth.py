"""`kafka.client.oauth_cb`: the user's function that gives Kafka's clients their tokens."""

import logging
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import ClickstreamError

log = logging.getLogger(__name__)

_YEAR_5000 = 10**11


def token_source(given: Callable[[str | None], Any] | str) -> Callable[[str | None], Any]:
    """It logs each failure, of which the client says only that it has no token."""
    function = _imported(given) if isinstance(given, str) else given

    def token(config: str | None) -> Any:
        try:
            match answer := function(config):
                case tuple((str(), int() | float() as expiry, *_)) if expiry < _YEAR_5000:
                    return answer
            raise ValueError("it must return the token, and its expiry in seconds (not milliseconds) since 1970")
        except Exception as error:
            log.error("oauth_cb failed. %s: %s", type(error).__name__, error)
            raise

    return token


def _imported(name: str) -> Callable[[str | None], Any]:
    """The module may be in the working folder."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        if not callable(function := pkgutil.resolve_name(name)):
            raise TypeError("it is no function")
    except Exception as error:
        raise ClickstreamError(f"kafka.client.oauth_cb must be module:function. {name!r} fails: {error}.") from None
    return function
