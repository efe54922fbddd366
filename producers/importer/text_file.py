"""A file as text."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import charset_normalizer

from ...common.errors import ClickstreamError

MAX_LINE = 2 << 20
_SAMPLE_BYTES = 1 << 20
# Offered every code page, the library takes short Western text for Baltic or Chinese.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class TextFile:
    def __init__(self, path: Path, encoding: str | None, newline: str | None = None) -> None:
        self._path, self._newline = path, newline
        if encoding is None:
            # It is to judge only how the text begins, or rare characters make it pass over valid UTF-8.
            found = charset_normalizer.from_bytes(
                _sample(path), steps=1, chunk_size=8, threshold=2, cp_isolation=_ENCODINGS, enable_fallback=False
            ).best()
            if found is None:
                raise ClickstreamError(
                    "It is not UTF-8, Latin-1, or UTF-16 with a byte-order mark. Name it, as in --encoding utf-16-le."
                )
            encoding = found.encoding
        self.encoding = encoding

    def open(self) -> TextIO:
        try:
            file = self._path.open(encoding=self.encoding, errors="replace", newline=self._newline)
        except LookupError:
            raise ClickstreamError(f"--encoding {self.encoding} is not an encoding, as cp1251 is.") from None
        if file.read(1) != "\ufeff":
            file.seek(0)
        return file

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered lines, each cut at `MAX_LINE` characters."""
        with self.open() as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE), ""), 1):
                _skip_rest(file, line)
                yield number, line

    def stretches(self, size: int) -> Iterator[str]:
        """Whole lines, about `size` characters at a time. One that is over `MAX_LINE` may be cut anywhere past it."""
        with self.open() as file:
            while text := file.read(size):
                end = file.readline(MAX_LINE)
                _skip_rest(file, end)
                yield text + end

    def head(self, count: int) -> list[str]:
        """The first lines that are not blank."""
        return list(islice((line[:50_000] for _, line in self.lines() if line.strip()), count))


def open_text(path: Path) -> TextFile:
    """For a command that has no --encoding."""
    try:
        return TextFile(path, None)
    except OSError as error:
        raise ClickstreamError(f"{path} cannot be read: {error.strerror}.") from None
    except ClickstreamError:
        raise ClickstreamError(f"{path} is not text in a known encoding. Save it as UTF-8.") from None


def _skip_rest(file: TextIO, line: str) -> None:
    while len(line) == MAX_LINE and not line.endswith("\n"):
        line = file.readline(MAX_LINE)


def _sample(path: Path) -> bytes:
    """The first block that is not all ASCII, since ASCII tells nothing. It ends between characters."""
    with path.open("rb") as file:
        blocks = iter(partial(file.read, _SAMPLE_BYTES), b"")
        first = next(blocks, b"")
        sample = next((block for block in blocks if not block.isascii()), first) if first.isascii() else first
        while not sample[-2:].isascii() and (more := file.read(2)):
            sample += more
        return sample
