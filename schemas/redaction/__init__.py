"""Replacing what the `redact` setting matches, also where it is escaped. The rest of a text stays as it was written."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from ...common.settings.redacting import EMAIL, any_of, compiled, unanchored
from ...common.text import repair
from ..wire.avro import FIELDS
from .emails import SIGN, emails, without_words
from .escapes import ESCAPE_START, Escapes, Span, unescaped

MARK = "[redacted]"

_IDS = ("event_id", "user_id", "anonymous_id", "correlation_id")
_QUANTITIES = ("timestamp", "received_at", "revenue")
# These say where an event belongs. A user agent's address is a crawler's, and may be all that gives it away.
_OWN = ("source", "version", "site", "origin", "user_agent", "country", "currency")
REDACTED = tuple(name for name in FIELDS if name not in (*_IDS, *_QUANTITIES, *_OWN))

LAYERS = 4
_ROUNDS = 4
_MOST_MATCHES = 1000  # Each search may read to the end of the text.
_MARKS = re.compile(re.escape(MARK))
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|-?\d[\d.eE+-]*+|[][{}]')
_ID_KEYS = frozenset(name.replace("_", "") for name in (*_IDS, "message_id"))
_NUMBER_KEYS = frozenset(name.replace("_", "") for name in _QUANTITIES)


class Redactor:
    """What it returns it would leave as it is. With no patterns it is false, and changes nothing."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._has_email = EMAIL in patterns
        own = [pattern for pattern in patterns if pattern != EMAIL]
        self._patterns = list(map(compiled, own))
        signs = [SIGN] * self._has_email + list(map(unanchored, own))
        self.plain_signs = any_of(signs)
        """A pattern that is in some layer of any text which may change."""
        self.signs = any_of([*signs, ESCAPE_START, r"\+"] if own else signs)
        """A pattern that is in any text which may change, and in any JSON or Avro that holds such a text."""
        self._may_change, self._may_match = _searcher(self.signs), _searcher(self.plain_signs)

    def __bool__(self) -> bool:
        return bool(self.signs)

    def may_change(self, data: bytes) -> bool:
        return bool(self._may_change(data))

    def record(self, record: dict[str, Any]) -> dict[str, Any]:
        """For an event's checked fields. It is the same object if nothing changes."""
        if not self._may_change("\n".join(filter(None, map(record.get, REDACTED))).encode()):
            return record
        texts = ((name, text) for name in REDACTED if (text := record.get(name)))
        changed = {name: new for name, text in texts if (new := self.field(name, text)) != text}
        return record | changed if changed else record

    def field(self, name: str, text: str) -> str:
        return self.json(text) if name == "properties" else self.text(text)

    def text(self, text: str) -> str:
        """A replacement can make a new match beside it. If that goes on, the whole text is replaced."""
        for _ in range(_ROUNDS):
            if not (spans := self._spans(text)) or (new := _replaced(text, spans)) == text:
                return text
            text = new
        return MARK

    def json(self, text: str, *, is_event: bool = False) -> str:
        """Strings, keys and whole numbers are matched each on its own. Anything but JSON is plain text.

        In an event that was never read as one, the ids, times and amount stay, so that it can be mended.
        """
        if not self._may_change(_encoded(text)):
            return text
        try:
            json.loads(text.removeprefix("\ufeff"), parse_int=str)
        except (ValueError, RecursionError):
            return self.text(text)
        keys, depth, outer_key = _Keys(self, text), 0, None

        def token(found: re.Match[str]) -> str:
            nonlocal depth, outer_key
            string, colon = found.groups()
            name, outer_key = outer_key, None
            if found[0] in "[]{}":
                depth += 1 if found[0] in "[{" else -1
                return found[0]
            value = _string(string) if string else found[0]
            if colon and is_event and depth == 1:
                outer_key = value.lower().replace("_", "")
            if name in _ID_KEYS or not (string or (name not in _NUMBER_KEYS and value.lstrip("-").isdigit())):
                return found[0]
            new = keys[value] if colon else self.text(value)
            return found[0] if new == value else json.dumps(repair(new), ensure_ascii=False) + (colon or "")

        return _JSON_TOKEN.sub(token, text)

    def data(self, data: bytes) -> bytes:
        """For a record that could not be read. If it is not text, a change also costs it the bytes that are not."""
        text = data.decode(errors="replace")
        return data if (new := self.json(text, is_event=True)) == text else new.encode()

    def _spans(self, text: str) -> list[Span]:
        """Patterns are tried on each layer of escapes, and addresses are sought under the last."""
        if not self._may_change(_encoded(text)):
            return []
        layers = [text]
        while len(layers) <= LAYERS and (inner := unescaped(layers[-1])) != layers[-1]:
            layers.append(inner)
        addresses = list(emails(layers[-1])) if self._has_email else []
        spans = list(self._matches(layers.pop()))
        for layer in reversed(layers):
            if (own := list(self._matches(layer))) or spans or addresses:
                escapes = Escapes(layer)
                addresses, spans = list(map(escapes.origin, addresses)), list(map(escapes.origin, spans))
                # The 20 of %20 is no part of the number after it.
                spans += ((start, escapes.around(end)[1]) for start, end in own if escapes.around(start)[0] == start)
        return spans + [without_words(text, span) for span in addresses]

    def _matches(self, text: str) -> Iterator[Span]:
        for each in {text, text.replace("+", " ")} if self._patterns else ():
            for pattern in self._patterns if self._may_match(_encoded(each)) else ():
                spans = [found.span() for found in islice(pattern.finditer(repair(each)), _MOST_MATCHES + 1)]
                yield from spans
                if spans[_MOST_MATCHES:]:
                    yield spans[-1][0], len(text)


class _Keys(dict[str, str]):
    """What a document's keys become. Two that would be the same are numbered, so that both keep their values."""

    def __init__(self, redactor: Redactor, document: str) -> None:
        self._redactor, self._document, self._taken, self._count = redactor, document, set[str](), 1

    def __missing__(self, key: str) -> str:
        if (new := self._redactor.text(key)) != key:
            self._taken = self._taken or {_string(s) for s, colon in _JSON_TOKEN.findall(self._document) if colon}
            plain = new
            while new in self._taken:
                self._count += 1
                new = f"{plain} {self._count}"
            self._taken.add(new)
            new = self._redactor.text(new)
        self[key] = new
        return new


@lru_cache(maxsize=16)
def redactor_of(patterns: tuple[str, ...]) -> Redactor:
    """For the value of the setting."""
    return Redactor(patterns)


def _searcher(pattern: str) -> Any:
    """Whether bytes hold a match. A set answers that in a fifth of the time of a search."""
    if not pattern:
        return lambda data: None
    import re2

    patterns = re2.Set.SearchSet()
    patterns.Add(pattern)
    patterns.Compile()
    return patterns.Match


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _string(token: str) -> str:
    return json.loads(token) if "\\" in token else token[1:-1]


def _replaced(text: str, spans: list[Span]) -> str:
    """Matches that overlap become one. So does a mark with whatever matches in it."""
    parts, done = [], 0
    for start, end in sorted([*spans, *(found.span() for found in _MARKS.finditer(text))]):
        if start >= done:
            parts += text[done:start], MARK
        done = max(done, end)
    return "".join([*parts, text[done:]])
