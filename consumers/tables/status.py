"""Where the tables are, and how fresh."""

from typing import Any

from ...common.settings import Settings
from ...common.times import from_ms
from ..archive.table import Archive
from .backlog import basis_of, survey
from .ledger import PUBLIC, read_ledger, url_of
from .reading import explained, open_reader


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
        behind = survey(reader, ledger).size

    def time(instant: int | None) -> str | None:
        return from_ms(instant, settings.zone).isoformat(timespec="seconds") if instant else None

    found = []
    for kind in PUBLIC:
        parts, is_people = ledger.of(kind), kind == "people"
        built_at = ledger.people_at if is_people else ledger.built_at
        followed = [] if is_people else [ledger.times[part.step] for part in parts]
        known = {
            "rows": sum(part.rows for part in parts),
            "bytes": sum(part.size for part in parts),
            "built_at": time(built_at),
            "archive_version": ledger.people_version if is_people else ledger.archive_version,
            "sign_ins_at": time(min([built_at or 0, *followed])),
        }
        place = {"name": kind, "url": url_of(archive, kind), "behind": behind + ledger.since_people * is_people}
        found.append(place | (known if ledger.built_at else dict.fromkeys(known)))
    return found
