"""Putting new files in the place of old ones, beside writers, upkeep and a purge."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from deltalake import DeltaTable
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction

from .contents import PURGED
from .files import DataFile, commit_files, delete_files, removals, table_files
from .table import Archive

_ATTEMPTS = 15
_COMMIT_SECONDS = 30  # A commit costs more the more files the table has, so many days share one.


class Replacements:
    """Those that wait for one commit. Make this before their new files: a purge from then on may have deleted them."""

    def __init__(self, archive: Archive, table: DeltaTable) -> None:
        self._archive, self._table, self._purged = archive, table, table.metadata().configuration.get(PURGED)
        self._waiting: list[tuple[Sequence[DataFile], AddAction | None]] = []
        self._due = time.monotonic() + _COMMIT_SECONDS

    def add(self, old: Sequence[DataFile], new: AddAction | None) -> None:
        self._waiting.append((old, new))

    def is_due(self) -> bool:
        """After a purge it is at once, since what waits may hold the rows that were purged."""
        self._table.update_incremental()
        return time.monotonic() > self._due or self._is_purged()

    def commit(self) -> set[str]:
        """The old paths that it replaced. The new files of those that were overtaken are deleted."""
        table, replaced = self._table, set[str]()

        def commit() -> None:
            present, actions = {file.path for file in table_files(table)}, []
            for old, new in self._waiting:
                paths = [file.path for file in old]
                if new and new.path in present:  # A bucket can report a commit as failed that it has taken.
                    replaced.update(paths)
                elif present.issuperset(paths) and not self._is_purged():
                    actions.append((paths, new))
            if actions:
                gone = (removal for paths, new in actions for removal in removals(paths, not new or new.data_change))
                commit_files(table, [*gone, *(new for _, new in actions if new)])
                replaced.update(path for paths, _ in actions for path in paths)

        if self._waiting:
            persist(table, commit)
            self._archive.sync_log()
        delete_files(self._archive, (new.path for old, new in self._waiting if new and old[0].path not in replaced))
        self.__init__(self._archive, table)
        return replaced

    def _is_purged(self) -> bool:
        return self._table.metadata().configuration.get(PURGED) != self._purged


def persist(table: DeltaTable, step: Callable[[], object]) -> None:
    """A writer's commit can come between."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(CommitFailedError):
            table.update_incremental()
            step()
            return
    table.update_incremental()
    step()
