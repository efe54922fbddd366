"""Finding e-mail addresses. Each search begins at an @ and looks a bounded way to either side."""

import re
from collections.abc import Iterator

from .escapes import Span

SIGN = r"@|%(?:25)*(?:40|3[0-9])|(?:u00|x0*|X0*)40|(?:#|%(?:25)*23|u0023)0*64|commat"
"""An @, however it is escaped. Text without one is not searched."""

# Python's \w leaves out the marks that Indian scripts, Thai and decomposed accents are written with.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0ecd\u102b-\u103e\u3099\u309a"
_LOCAL_BACKWARDS = re.compile(rf"(?![+'])[\w{_MARKS}.+'-]*[\w{_MARKS}]")
_AUTHORITY_BACKWARDS = re.compile(r"[\w.:+-]*+//:s?ptth")
_LABEL = rf"(?:[^\W_]|[{_MARKS}-]){{1,63}}+"
_DOMAIN = re.compile(rf"@({_LABEL}(?:\.{_LABEL}){{1,20}})")
_TOP_LEVEL = re.compile(rf"(?i:xn--[a-z0-9-]+)|[A-Za-z]{{2,}}|(?:[^\W\d\x00-\x7f]|[{_MARKS}]){{2,}}")
_VERSION = re.compile(r"v?\d+\.(?:\d|x\b)")
_DENSITY = re.compile(r"\d+x\b")
_FILE_TYPE = re.compile(
    r"(?i)png|jpe?g|gif|svg|web[pm]|avif|ico|bmp|mp[34]|css|[mc]?js|jsx|tsx?|json|map|min|wasm|woff2?|ttf"
    r"|html?|php|aspx?|jsp|pdf|csv|txt|xml|t?gz|tar"
)
_LONGEST_LOCAL = 256


def emails(text: str) -> Iterator[Span]:
    done = 0
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        before = text[max(at - _LONGEST_LOCAL, done) : at][::-1]
        if (local := _LOCAL_BACKWARDS.match(before)) and (length := _host_length(domain[1])):
            # In https://ann@shop.example/ the host is the page's own, and is counted.
            yield at - local.end(), (done := at if _AUTHORITY_BACKWARDS.match(before) else at + 1 + length)


def without_words(text: str, span: Span) -> Span:
    """Where the @ is escaped a + is a space, as in `write+to+ann%40shop.example`. One on its own may be a tag's."""
    address = text[slice(*span)]
    if "@" not in address and address.count("+") + text.startswith("+", span[1]) > 1:
        return span[0] + address.rindex("+") + 1, span[1]
    return span


def _host_length(name: str) -> int:
    """How much of it is a host. Nothing of `2x.png` or `1.2.3-beta.rc` is, and most of `shop.example.pdf`."""
    labels = name.split(".")
    if _VERSION.match(name) or (_DENSITY.match(name) and _FILE_TYPE.fullmatch(labels[-1])):
        return 0
    while len(labels) > 1:
        if (top := _TOP_LEVEL.match(labels.pop())) and not _FILE_TYPE.fullmatch(top[0]):
            return len(".".join([*labels, top[0]]))
    return 0
