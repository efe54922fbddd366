"""The `redact` setting. Its patterns are RE2's, which never backtracks, so no text can make one slow."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

EMAIL = "email"

_TOKEN = re.compile(r"\\Q.*?(?:\\E|\Z)|\\[pP]\{[^}]*\}|\\.|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^]])*\]|[$^]", re.DOTALL)
_ANCHORS = ("^", "$", r"\A", r"\z", r"\b", r"\B")


def unanchored(pattern: str) -> str:
    """It matches any text that holds one which the pattern matches."""
    return _TOKEN.sub(lambda found: "(?:)" if found[0] in _ANCHORS else found[0], pattern)


def any_of(patterns: Iterable[str]) -> str:
    return "|".join(f"(?:{pattern})" for pattern in patterns)


def compiled(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None


def _listed(value: Any) -> Any:
    """As text, commas part them, but not one in braces, as in `\\d{3,4}`."""
    if not isinstance(value, str):
        return value
    return [part.strip() for part in re.split(r",(?![^{}]*\})", value) if part.strip()]


def _checked(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in (each for each in patterns if each != EMAIL):
        if re.fullmatch(r"e-?mails?", pattern, re.IGNORECASE):
            raise ValueError(f"{pattern!r} would match only that word. For addresses, write {EMAIL!r}")
        try:
            compiled(pattern)
            is_empty = compiled(any_of([unanchored(pattern)])).search("")
            if r"\C" in _TOKEN.findall(pattern):
                raise ValueError(r"\C would cut a character in two")
        except ValueError as error:
            hint = ". RE2 has no lookaround and no backreference" if re.search(r"\(\?<?[=!]|\\\d", pattern) else ""
            raise ValueError(f"'{pattern}' is neither {EMAIL!r} nor a regular expression: {error}{hint}") from None
        if is_empty:
            raise ValueError(f"'{pattern}' matches empty text, so it would match everywhere")
    if patterns:
        compiled(any_of(patterns))  # Together they may be too large.
    return patterns


Redactions = Annotated[tuple[str, ...], BeforeValidator(_listed), AfterValidator(_checked)]
