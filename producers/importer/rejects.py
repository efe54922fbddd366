"""The file that bad rows go to."""

import json
from datetime import datetime
from pathlib import Path
from typing import TextIO

from ...schemas.redaction import Redactor
from .table import BadRow


class Rejects:
    """JSON Lines, made at the first bad row."""

    def __init__(self, path: Path | None, data_dir: Path, redactor: Redactor) -> None:
        self._redactor = redactor
        self.path = path or data_dir / "rejects" / f"{datetime.now():%Y%m%d-%H%M%S-%f}.jsonl"
        self.count = 0
        self.first: str | None = None
        self._file: TextIO | None = None

    def add(self, file: str, row: BadRow) -> None:
        text = row.text and self._redactor.json(row.text, is_event=True)
        row = row._replace(reason=self._redactor.text(row.reason), text=text)
        if self._file is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("w", encoding="utf-8", errors="replace")
            self.first = f"{file}, line {row.line}: {row.reason}"
        self.count += 1
        entry = {
            "file": file,
            "line": row.line,
            "reason": row.reason,
            "row": row.text and row.text.rstrip("\n"),
        }
        self._file.write(json.dumps(entry, ensure_ascii=False) + "\n")

    def close(self) -> None:
        if self._file:
            self._file.close()
