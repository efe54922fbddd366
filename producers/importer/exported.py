"""Files that `clickstream export` wrote. Their values are taken as they stand, with none of the usual guessing."""

import json
import re
from datetime import UTC
from pathlib import Path
from typing import Any

from ...common.times import now_ms
from ...schemas import values
from ...schemas.dimensions import DERIVED_COLUMNS
from ...schemas.redaction import Redactor
from ...schemas.rules import Fields, Rules
from ...schemas.wire.avro import FIELDS
from .notation import Times
from .options import ImportOptions
from .table import Table

_FIRST_COLUMNS = (
    *("event_id", "event_type", "user_id", "timestamp", "received_at", "source", "version", "correlation_id", "site"),
    *("origin", "anonymous_id", "url", "referrer", "title", "element", "user_agent", "country", "revenue", "currency"),
    *("properties", "person_id", "page", "referrer_host", "channel", "utm_source", "utm_medium", "utm_campaign"),
    *("browser", "os", "device", "is_bot"),
)
"""Every release's export starts with these, so this list never changes."""
COLUMNS = tuple(dict.fromkeys([*_FIRST_COLUMNS, *FIELDS, *DERIVED_COLUMNS]))

_CSV_HEADER = re.compile(",".join(f'"{name}"' for name in _FIRST_COLUMNS).encode() + rb'(,"\w+")*\n')


def is_exported_csv(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_CSV_HEADER.match(file.read(1 << 16)))


def is_exported(table: Table) -> bool:
    """A column that somebody has added makes it an ordinary file, in which that column is kept as a property."""
    return set(_FIRST_COLUMNS) <= {column[0] for column in table.columns} <= set(COLUMNS)


class ExportConverter:
    def __init__(self, table: Table, options: ImportOptions, redactor: Redactor | None = None) -> None:
        self._is_escaped, self._site = table.format == "CSV", options.site
        self._defaults = {"origin": "import", "received_at": now_ms()}
        self.rules = Rules(
            required=("event_id", "event_type", "site", "timestamp"),
            read_time=Times(UTC, options.dates, lambda: iter(())).parse,
            takes_properties_as_text=True,
            redactor=redactor or None,
        )

    def convert(self, cells: dict[str, Any], _written: object = None) -> Fields:
        """A record, or ValueError."""
        given = {name: cells.get(name) for name in FIELDS if name not in self._defaults}
        if self._is_escaped:
            given = {name: text and text.removeprefix("'") for name, text in given.items()}
        if not isinstance(properties := given["properties"], str | None):
            given["properties"] = json.dumps(values.json_value(properties), ensure_ascii=False, separators=(",", ":"))
        return self.rules.record(given | {"site": self._site or given["site"]}, self._defaults)
