"""What one run leaves for the next. It is a property of the archive, so that a backup has it with the rows."""

from collections.abc import Collection
from typing import Self

from pydantic import BaseModel

from ...common.errors import ClickstreamError
from ...consumers.archive.contents import set_properties
from ...consumers.archive.replacing import persist
from ...consumers.archive.table import Archive

VERSION = 1

_PROPERTY = "clickstream.redaction"


class Record(BaseModel, frozen=True):
    format: int = VERSION
    hours: frozenset[int] = frozenset()
    """The UTC hours that are still to be counted again."""
    searched: str = ""
    """A hash of the topic's id and the patterns, which may themselves name somebody."""
    ends: dict[int, int] = {}
    """The offsets up to which the numbers follow those patterns."""

    @classmethod
    def read(cls, archive: Archive) -> Self:
        table = archive.open()
        record = cls.model_validate_json(table.metadata().configuration.get(_PROPERTY, "{}") if table else "{}")
        if record.format > VERSION:
            raise ClickstreamError("A newer release has redacted this archive. Upgrade clickstream.")
        return record

    def with_hours(self, hours: Collection[int]) -> Self:
        return self.model_copy(update={"hours": self.hours.union(hours)})

    def write(self, archive: Archive) -> None:
        if self != self.read(archive) and (table := archive.open()):
            with archive.guard():
                persist(table, lambda: set_properties(table, {_PROPERTY: self.model_dump_json()}))
                archive.sync_log()
