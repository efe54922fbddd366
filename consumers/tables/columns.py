"""The columns of a clean event, as queries name them and as the table does.

Queries keep the archive's names. In the table, `channel`, `revenue` and the like mean what they do in `stats`.
"""

from ...schemas.dimensions import DIMENSIONS
from ..archive.table import SCHEMA

_CARRIED = [row for row in DIMENSIONS.values() if row.of in ("start", "entry")]
"""Not the exit page: every event of a session would change with each page that follows."""

OF_SESSION = {"session_id": "session_id", "session_started_at": "started_at"} | {
    f"session_{row.name}": row.name for row in _CARRIED
}
"""An event's columns that come from its session, with their names there."""

OF_EVENT = (*SCHEMA.names, "person_id", "amount", "person_key", "anonymous_key")
"""`amount` is the revenue that counts. `anonymous_key` is set where a sign-in can give the event to another person."""

_RENAMED = {"referrer": "referrer_url", "revenue": "original_revenue", "amount": "revenue"}
_RENAMED |= {
    row.column: f"own_{row.column}"
    for row in _CARRIED
    if row.column not in DIMENSIONS or DIMENSIONS[row.column].of != "event"
}
_RENAMED |= {f"session_{row.name}": row.name for row in _CARRIED}
STORED = {name: _RENAMED.get(name, name) for name in (*OF_EVENT, *OF_SESSION)}


def to_stored(source: str) -> str:
    return f"""SELECT {", ".join(f'e."{name}" AS "{stored}"' for name, stored in STORED.items())} FROM {source} e"""


def from_stored(source: str) -> str:
    return f"""(SELECT {", ".join(f'e."{stored}" AS "{name}"' for name, stored in STORED.items())} FROM {source} e)"""


def of_session(row: str) -> str:
    """The columns of `OF_SESSION`, from a session."""
    return ", ".join(f'{row}."{theirs}" AS {ours}' for ours, theirs in OF_SESSION.items())
