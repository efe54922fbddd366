"""Making other people's text safe to store and to show."""

import re
from collections.abc import Iterable

ESCAPED_START = "^[=+\\-@'\\s\uff1d\uff0b\uff0d\uff20]"
"""In CSV, text that starts like a formula, in either width, gets a `'` before it. So does a `'`, to be reversible."""

_BROKEN = re.compile("[\x00\ud800-\udfff]")


def repair(text: str) -> str:
    """Replace NULs and halves of surrogate pairs, which stores and UTF-8 refuse, with U+FFFD."""
    if text.isascii() and "\x00" not in text:
        return text
    return _BROKEN.sub("\ufffd", text)


def printable(text: str) -> str:
    """Spell out the characters that a terminal would act on."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def distinct_names(names: Iterable[str]) -> list[str]:
    """A row is an object, so a repeated name would lose a column."""
    kept: list[str] = []
    for name in names:
        while name in kept:
            name += "_"
        kept.append(name)
    return kept
