"""An archive whose files are cut short or missing."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial

from deltalake import DeltaTable

from ...common.errors import ClickstreamError
from ...common.settings import Settings
from ...common.times import from_ms, now_ms
from ...consumers.archive.files import ASIDE, damaged_files, table_files
from ...consumers.archive.log import LogDamage, log_damage, read
from ...consumers.archive.table import POSITION, Archive, cut_short
from .archive_log import make_readable, readable_copy, reopen
from .archive_rebuild import GAPS_IN_A_PARTITION, rebuild
from .archive_survey import Held, Survey
from .damage import Damage

_LISTED = 12


def find(settings: Settings) -> Iterator[Damage]:
    """Where nothing is damaged, it reads the log and lists the files."""
    archive = Archive(settings)
    with archive.guard():
        if not archive.exists():
            return
        log = log_damage(archive.files)
        with readable_copy(settings, archive, log) if log.names else nullcontext(archive.open()) as table:
            broken = [file.path for file in damaged_files(archive, table_files(table))] if table else []
            if not table or not (names := [*log.names, *broken]):
                return
            plan = f"Keep what is left of {'them' if names[1:] else 'it'} in {archive.name}/{ASIDE}, and "
            if broken or log.entries:
                plan += "put the missing events back from Kafka, or from the archive's unused files."
                lost = _lost(settings, archive, table, log)
            else:
                plan, lost = plan + "write a new checkpoint.", None
    yield Damage("archive", f"In the archive, {cut_short(names)}", plan, partial(_mend, settings), lost)


def _lost(settings: Settings, archive: Archive, table: DeltaTable, log: LogDamage) -> str | None:
    try:
        held = Held.now(settings, table)
    except ClickstreamError as error:
        return f"That is not known until Kafka answers. {str(error).splitlines()[0]}"
    survey = Survey(archive, table, log.entries, held)
    spared = sum(map(len, survey.spare_rows([*POSITION, "timestamp"])))
    missing = len(survey.holes)
    survey.holes.drop(survey.held)
    # A hole may never have had a row: a dead letter, a transaction's marker, or an event of an expired day.
    most = len(survey.holes) if log.entries else min(len(survey.holes), survey.rows - spared)
    least = 0 if log.entries else survey.rows - spared - (missing - len(survey.holes))
    if most <= 0:
        return None
    spans = list(survey.holes.spans(GAPS_IN_A_PARTITION))
    has_epochs = len({span.epoch for span in (*spans, *survey.held)}) > 1
    places = [
        f"{start} to {end - 1} of partition {partition}" + f" in epoch {epoch}" * has_epochs
        for epoch, partition, start, end in spans[:_LISTED]
    ]
    more = f", and {len(spans) - _LISTED:,} more ranges" if spans[_LISTED:] else ""
    count, among = f"{'Up to ' * (least < most)}{most:,}", "at" if least == len(survey.holes) else "among"
    return (
        f"{count} event(s) that Kafka no longer holds, {among} offsets {', '.join(places)}{more}. "
        "They will be recorded as gaps."
    )


def _mend(settings: Settings) -> None:
    archive, aside = Archive(settings), f"{ASIDE}/{from_ms(now_ms()):%Y%m%dT%H%M%S.%f}"

    def keep(names: list[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                archive.write(f"{aside}/{name}", read(archive.files, name))

    with archive.guard():
        log = log_damage(archive.files)
        keep(log.names)
        make_readable(settings, archive, log)
        table = DeltaTable(archive.name, storage_options=archive.options)
        if log.entries or damaged_files(archive, table_files(table)):
            survey = Survey(archive, table, log.entries, Held.now(settings, table))
            keep(survey.broken)
            rebuild(settings, archive, table, survey)
        archive.sync_log()
        reopen(archive, log)
        table.update_incremental()
        table.create_checkpoint()
        archive.sync_log()
