"""From a request's bytes to JSON values, within limits."""

import asyncio
import gzip
import io
import json
import zlib
from itertools import islice
from typing import Any

from starlette.types import Receive

from .drafts import Adapted, Draft, Refusal, Unparsed

MAX_BODY = 5 << 20
MAX_INFLATED = 8 << 20
MAX_EVENTS = 5000
MAX_REPEATED = 8 << 20
MAX_BRACKETS = 250_000
_MAX_HELD = 128 << 20
_PATIENCE_SECONDS = 10
_DECODER = json.JSONDecoder(strict=False)
# Python refuses to read a number of thousands of digits. Looking at each is slow, so it is done only then.
_LONG_NUMBERS = json.JSONDecoder(strict=False, parse_int=lambda digits: int(digits) if len(digits) < 400 else digits)


class Bodies:
    """Counts the bytes that requests hold, so that many large ones together are bounded too."""

    def __init__(self) -> None:
        self._held: dict[Receive, int] = {}
        self._total = 0

    async def read(self, receive: Receive, length: bytes | None, encoding: bytes) -> bytes:
        """The caller must `release` it afterwards."""
        chunks, size, more = [], int(length) if length else 0, True
        _check_size(size, MAX_BODY, "The body")
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while more:
                    message = await receive()
                    if message["type"] != "http.request":
                        raise Refusal(400, "disconnected", "The client hung up.")
                    chunks.append(chunk := message.get("body", b""))
                    _check_size(self.hold(receive, len(chunk)), MAX_BODY, "The body")
                    more = message.get("more_body", False)
        except TimeoutError:
            raise Refusal(503, "slow_body", f"The body did not arrive within {_PATIENCE_SECONDS} s.") from None
        body = b"".join(chunks)
        if encoding not in (b"", b"identity"):
            body = _inflate(body, encoding)
            self.hold(receive, len(body))
        return body

    def release(self, receive: Receive) -> None:
        self._total -= self._held.pop(receive, 0)

    def hold(self, receive: Receive, size: int) -> int:
        """Gives how much this request now holds."""
        self._total += size
        self._held[receive] = held = self._held.get(receive, 0) + size
        if self._total > _MAX_HELD:
            raise Refusal(503, "overloaded", "Too many large requests are in flight.")
        return held


class Brackets:
    """Counts the objects and arrays in a request's JSON before it is parsed: each takes 30 times its size."""

    def __init__(self) -> None:
        self._count = 0

    def counted(self, text: str) -> str:
        self._count += text.count("{") + text.count("[")
        if self._count > MAX_BRACKETS:
            raise Refusal(400, "body_too_large", f"The body has more than {MAX_BRACKETS:,} opening brackets.")
        return text


def json_values(body: bytes) -> list[Any]:
    """One value or, for JSON Lines, one for each line."""
    text = Brackets().counted(body.decode("utf-8-sig", errors="replace"))
    try:
        value = _parse(text)
        if type(value) in (dict, list):
            return [value]
        problem = "it is neither an object nor an array"
    except ValueError as error:
        problem = str(error)
    # The lines of a broken document are not taken for events: there, the first is no whole object.
    lines = [line for line in text.split("\n", 2 * MAX_EVENTS) if line.strip()]
    if len(lines) > 1 and lines[0].strip() not in "[{" and not lines[1][0].isspace():
        values = list(map(_parse_line, lines))
        if any(type(value) is dict for value in values):
            return values
    raise Refusal(400, "unreadable", f"The body is not JSON or JSON Lines: {problem}.")


def drafts_of(adapted: Adapted, user_agent: bytes) -> list[Draft]:
    """A small request can stand for a huge one, since each event gets a copy of what they share."""
    try:
        shared = len(user_agent) + (len(repr(adapted.shared).encode()) if adapted.shared else 0)
    except RecursionError:
        raise Refusal(400, "unreadable", "What the events share is nested too deep.") from None
    most = min(MAX_EVENTS, MAX_REPEATED // max(shared, 1))
    if len(drafts := list(islice(adapted.drafts, most + 1))) <= most:
        return drafts
    if most == MAX_EVENTS:
        raise Refusal(400, "too_many_events", f"A request can hold at most {MAX_EVENTS:,} events.")
    raise Refusal(
        400,
        "body_too_large",
        f"Each event repeats {shared:,} bytes of shared context and User-Agent, which comes to more than "
        f"{MAX_REPEATED >> 20} MiB. Share less, or send at most {most:,} events in a request.",
    )


def _parse(text: str) -> Any:
    try:
        try:
            return _DECODER.decode(text)
        except json.JSONDecodeError:
            raise
        except ValueError:
            return _LONG_NUMBERS.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deep") from None


def _parse_line(line: str) -> Any:
    try:
        return _parse(line)
    except ValueError:
        return Unparsed(line)


def _inflate(body: bytes, encoding: bytes) -> bytes:
    if encoding.lower() not in (b"gzip", b"x-gzip"):
        raise Refusal(400, "unreadable", "Content-Encoding must be gzip, or absent.")
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as packed:
            inflated = packed.read(MAX_INFLATED + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(400, "unreadable", f"The body is not whole gzip: {error}.") from None
    _check_size(len(inflated), MAX_INFLATED, "The inflated body")
    return inflated


def _check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise Refusal(400, "body_too_large", f"{what} is larger than {limit >> 20} MiB.")
