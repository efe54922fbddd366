"""The files of Delta's log. Delta does not fsync them, and takes an entry that was cut to nothing for a sound one."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSelector, FileSystem

from ...common.files import sync

LOG = "_delta_log"
HINT = f"{LOG}/_last_checkpoint"
ACTIONS = "clickstream.actions"
"""In an entry's first line, the least number of lines that follow it."""

_VERSIONED = re.compile(rf"{LOG}/(\d{{20}})\.(json|checkpoint\..*parquet)")
_RECENT = 50  # More than are written between one worker's commit and its fsync.
KEPT_VERSIONS = 400
"""Delta lists the log several times for each commit and once for each query, so its length is bounded."""


def entry_name(version: int) -> str:
    return f"{LOG}/{version:020}.json"


def checkpoint_name(version: int) -> str:
    return f"{LOG}/{version:020}.checkpoint.parquet"


class LogDamage(NamedTuple):
    checkpoints: list[str]
    """Those that are cut short or missing, and newer than any sound one."""
    entries: list[int]
    """The versions whose entries are cut short or missing."""
    baseless: int | None
    """Where no sound checkpoint or first entry is left, the version up to which the log has nothing."""

    @property
    def names(self) -> list[str]:
        return [*self.checkpoints, *map(entry_name, self.entries)]


def log_damage(files: FileSystem) -> LogDamage:
    """Reads what Delta would: the newest sound checkpoint, and the entries after it."""
    hinted = _hinted(files)  # Before the listing, which then has that checkpoint.
    entries, checkpoints = dict[int, int](), dict[str, int]()
    for file in files.get_file_info(FileSelector(LOG, allow_not_found=True)):
        if (found := _VERSIONED.fullmatch(file.path)) and found[2] == "json":
            entries[int(found[1])] = file.size
        elif found:
            checkpoints[file.path] = int(found[1])
    if hinted is not None and hinted not in checkpoints.values():
        checkpoints[checkpoint_name(hinted)] = hinted
    base, bad = -1, list[str]()
    for name in sorted(checkpoints, reverse=True):
        if has_footer(files, name):
            base = checkpoints[name]
            break
        bad.append(name)
    newest = max([-1, *entries, *checkpoints.values()])
    first = base + 1 if base >= 0 else max(min(entries, default=newest + 1) - 1, 0)
    lost = [version for version, size in sorted(entries.items()) if version < first and not size]
    lost += [version for version in range(first, newest + 1) if not _is_whole(files, version)]
    return LogDamage(bad, lost, first if base < 0 and first in lost else None)


def surplus(files: FileSystem, newest: int) -> list[str]:
    """The files that none of the last `KEPT_VERSIONS` versions needs, oldest first."""
    names = sorted(file.path for file in files.get_file_info(FileSelector(LOG)))
    old = [found for name in names if (found := _VERSIONED.fullmatch(name)) and int(found[1]) <= newest - KEPT_VERSIONS]
    bases = (int(found[1]) for found in reversed(old) if found[2] != "json" and has_footer(files, found[0]))
    base = next(bases, 0)
    return [found[0] for found in old if int(found[1]) < base]


def read(files: FileSystem, name: str) -> bytes:
    with files.open_input_file(name) as stream:
        return stream.read()


def has_footer(files: FileSystem, name: str) -> bool:
    """Whether a Parquet file is there, with its end."""
    try:
        pq.read_metadata(name, filesystem=files)
    except (pa.ArrowInvalid, FileNotFoundError):
        return False
    return True


def log_syncer(table: Path) -> Callable[[], None]:
    """A function that puts the log's newest files on disk. Other writers' count too: ours are no use without them."""
    synced: set[tuple[str, int]] = set()

    def sync_log() -> None:
        with os.scandir(table / LOG) as listing:
            recent = set(sorted((file.name, file.inode()) for file in listing)[-_RECENT:])
        for name, _ in recent - synced:
            with suppress(FileNotFoundError):  # A writer's draft, or an entry that has just been cleaned up.
                sync(table / LOG / name)
        sync(table / LOG)
        synced.clear()
        synced.update(file for file in recent if not HINT.endswith(file[0]))  # Its inode may be used again.

    return sync_log


def _hinted(files: FileSystem) -> int | None:
    try:
        return int(json.loads(read(files, HINT))["version"])
    except (FileNotFoundError, ValueError):  # Delta does without it too.
        return None


def _is_whole(files: FileSystem, version: int) -> bool:
    try:
        first, *rest = map(json.loads, read(files, entry_name(version)).splitlines())
    except (FileNotFoundError, ValueError):
        return False
    return len(rest) >= int(first.get("commitInfo", {}).get(ACTIONS, 0))
