"""Undoing the escapes of URLs, JSON and HTML, while knowing where each character came from."""

import html
import json
import re
from bisect import bisect_left, bisect_right
from functools import lru_cache

from ...common.text import repair

Span = tuple[int, int]

ESCAPE_START = r'%[0-9A-Fa-fu]|\\[ux"\\/bfnrt]|&#|&[A-Za-z][A-Za-z0-9]+;'
"""Any text with an escape has this."""

_MORE = "%[89ab][0-9a-f]"
_ESCAPE = re.compile(
    rf"%(?i:[cd][0-9a-f]{_MORE}|e[0-9a-f](?:{_MORE}){{2}}|f[0-4](?:{_MORE}){{3}}|[0-9a-f]{{2}})|%u[0-9A-Fa-f]{{4}}"
    r"|\\(?:u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|u[0-9A-Fa-f]{4}|x[0-9A-Fa-f]{2}|[\"\\/bfnrt])"
    r"|&(?:#[0-9]{1,7};?|#[xX][0-9A-Fa-f]{1,6};?|[A-Za-z][A-Za-z0-9]{1,31};)"
)


def unescaped(text: str) -> str:
    """With one layer of escapes undone."""
    return _ESCAPE.sub(lambda found: _character(found[0]), text)


class Escapes:
    """Where a text's escapes are, in it and in `unescaped(text)`."""

    def __init__(self, text: str) -> None:
        self._spans = [found.span() for found in _ESCAPE.finditer(text) if _character(found[0]) != found[0]]
        self._places, self._saved = list[int](), [0]
        for start, end in self._spans:
            self._places.append(start - self._saved[-1])
            self._saved.append(self._saved[-1] + end - start - 1)

    def origin(self, span: Span) -> Span:
        """Where a part of the unescaped text was."""
        start, end = (at + self._saved[bisect_left(self._places, at)] for at in span)
        return start, end

    def around(self, at: int) -> Span:
        """The escape that this place of the text would cut in two, or else the place itself."""
        index = bisect_right(self._spans, (at, 0)) - 1
        return self._spans[index] if index >= 0 and at < self._spans[index][1] else (at, at)


@lru_cache(maxsize=1024)
def _character(escape: str) -> str:
    """One character, or the same text if it stands for none."""
    if escape[0] == "&":
        found = html.unescape(escape)
    elif escape[1] == "x" or escape.startswith("%u"):
        found = chr(int(escape[2:], 16))
    elif escape[0] == "\\":
        found = json.loads(f'"{escape}"')
    else:  # A byte on its own is an older page's Latin-1.
        data = bytes.fromhex(escape.replace("%", ""))
        found = data.decode("utf-8" if data[1:] else "latin-1", "replace")[0]
    return repair(found) if len(found) == 1 else escape
