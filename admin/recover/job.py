"""What a search for damage is given, and what it needs to know of each group."""

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ...common.errors import ClickstreamError
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...consumers.app.app import App
from ...consumers.archive.contents import marks_of, open_with_contents
from ...consumers.archive.table import Archive
from ...consumers.runtime.positions import Position
from ...consumers.runtime.sources import PIPELINE, Source
from ...consumers.store import Store
from ...consumers.store.groups import own_groups, read_groups
from ...consumers.store.offsets import read_marks, read_positions


class Reader(NamedTuple):
    """A group that has read a topic, in the last epoch that it reached."""

    name: str
    kind: str
    epoch: int
    topic_id: str
    offsets: dict[int, int]
    marks: dict[int, int]

    def position(self, partition: int) -> Position:
        return Position(self.epoch, self.topic_id, self.offsets[partition])


@dataclass(frozen=True)
class Job:
    settings: Settings
    app: App | None = None
    stop: threading.Event = field(default_factory=threading.Event)
    progress: Progress = no_progress
    is_quick: bool = False
    """Whether to give up on reading the whole of a large store."""

    def other_sources(self) -> list[Source]:
        """The topics that our groups read beside the pipeline's. None if the store cannot tell, as its check says."""
        with suppress(ClickstreamError), Store(self.settings, migrate=False) as store, store.snapshot() as connection:
            groups = own_groups(connection, self.settings).values() if store.id else ()
            return sorted({g.source for g in groups if g.topic}, key=str)
        return []

    def readers(self, source: Source = PIPELINE) -> list[Reader]:
        archive, found = Archive(self.settings), []
        if source == PIPELINE:
            table, contents = open_with_contents(archive)
            if table:
                with archive.guard():
                    marks = marks_of(table, contents.positions)
                found.append((self.settings.group("archive"), "archive", contents.positions, marks))
        with Store(self.settings, migrate=False) as store:
            has_marks = store.version() > 1
            with store.snapshot() as connection:
                for name, group in (read_groups(connection) if store.id else {}).items():
                    if self.settings.owns(name) and group.source == source:
                        marks = read_marks(connection, group.generation) if has_marks else {}
                        found.append((name, group.kind, read_positions(connection, group.generation), marks))
        return [_reader(*each) for each in found if each[2]]


def _reader(name: str, kind: str, positions: dict[int, Position], marks: dict[int, tuple[Position, int]]) -> Reader:
    epoch, topic_id, _ = max(positions.values())
    offsets = {p: at.offset for p, at in positions.items() if at.epoch == epoch}
    return Reader(name, kind, epoch, topic_id, offsets, {p: mark for p, (_, mark) in marks.items() if p in offsets})
