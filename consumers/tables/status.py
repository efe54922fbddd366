"""Where the tables are, and how fresh."""

from typing import Any

from ...common.settings import Settings
from ...common.times import from_ms
from ..archive.table import Archive
from .backlog import basis_of, survey
from .ledger import PUBLIC, Kind, read_ledger, url_of
from .reading import explained, open_reader

_FIGURES = ("rows", "bytes", "built_at", "archive_version", "sign_ins_at")


def list_tables(settings: Settings) -> list[dict[str, Any]]:
    """What `clickstream tables list --json` prints: a row for each of `events`, `sessions` and `people`.

    It has `name`, `url`, `rows`, `bytes`, `built_at`, the `archive_version` that it stands for, how many records it is
    `behind`, and `sign_ins_at`: every row's person follows the sign-ins up to then. Where it is not built under these
    settings, all but `name`, `url` and `behind` are None.
    """
    archive = Archive(settings)
    ledger, table = read_ledger(archive), archive.open()
    with open_reader(settings, archive, table) as reader, explained(archive, table):
        ledger = ledger.under(basis_of(reader))
        backlog = survey(reader, ledger).size

    def time(instant: int) -> str:
        return from_ms(instant, settings.zone).isoformat(timespec="seconds")

    def described(kind: Kind) -> dict[str, Any]:
        published = ledger.published.get(kind)
        figures = published and (
            published.rows,
            published.size,
            time(published.freshness.at),
            published.freshness.archive_version,
            time(published.sign_ins_at),
        )
        unpublished = ledger.turnover - published.freshness.turnover if published else ledger.records
        place = {"name": kind, "url": url_of(archive, kind), "behind": backlog + unpublished}
        return place | (dict(zip(_FIGURES, figures, strict=True)) if figures else dict.fromkeys(_FIGURES))

    return list(map(described, PUBLIC))
