"""Deleting at once every copy of rows that the table no longer has. The log needs nothing: it never holds a value."""

import re
from typing import NamedTuple

from ...common.settings import Settings
from . import removed
from .contents import PURGED, set_properties
from .files import ASIDE, OURS, check_files, delete_files, sizes, table_files
from .log import LOG
from .replacing import persist
from .table import ERASURES, TABLES, Archive

_SET_ASIDE = re.compile(rf"{ASIDE}/\d{{8}}T\d{{6}}\.\d{{6}}/({OURS.pattern}|{LOG}/\d{{20}}\.[\w.]+)")


class Purged(NamedTuple):
    files: int
    others: list[str]
    """Files under the archive that it did not write, and has left."""


def purge(settings: Settings) -> Purged:
    """A damaged archive is refused, since the unused files may be all that can mend it."""
    archive = Archive(settings)
    if not (table := archive.open()):
        return Purged(0, [])
    with archive.guard():
        # Listed first. The change of a property then fails every commit that could still add one of these.
        listed = sizes(archive)
        persist(table, lambda: set_properties(table, {PURGED: str(table.version())}))
        table.update_incremental()
        archive.sync_log()
        archive.check_log()
        check_files(archive, table)
        unused = listed.keys() - {file.path for file in table_files(table)}
        ours = {name for name in unused if OURS.fullmatch(name) or _SET_ASIDE.fullmatch(name)}
        delete_files(archive, ours)
    kept = (f"{LOG}/", f"{ERASURES}/", f"{TABLES}/")
    others = (name for name in unused - ours if not name.startswith(kept) and not removed.NAME.fullmatch(name))
    return Purged(len(ours), sorted(others))
