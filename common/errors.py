"""Failures that a user can act on. Each message gives the cause and then the way out."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

RECOVER = "Run `clickstream recover`, which says what is lost and how it would mend that."


class ClickstreamError(Exception):
    """An expected failure. The command line prints it without a traceback."""


class Unavailable(ClickstreamError):
    """Kafka or the store did not answer. Trying again later may work."""


class Damaged(ClickstreamError):
    """A file of ours cannot be read, and trying again will not help."""


class WrongChoice(ClickstreamError):
    """Wrong usage for a command, and status 400 for a route."""


class MissingExtra(ClickstreamError, ImportError):
    """The client was installed without the extra that a feature needs."""


@contextmanager
def needing_extra(extra: str, feature: str) -> Iterator[None]:
    """Around the import of a library that the client has only with an extra."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"{feature} needs the extra {extra!r} of clickstream-client: {error}.\n"
            f"Install the client with it, as in `pip install './client[{extra}]'`."
        ) from error


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or nothing if there is none."""
    nearest = difflib.get_close_matches(wrong, list(known), n=1, cutoff=0)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
