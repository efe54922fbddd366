"""Finding what is lost or damaged, and mending it."""

import logging
from collections.abc import Iterator
from typing import Any

from ...common.errors import ClickstreamError
from ...consumers.runtime.positions import Conflict
from ...consumers.runtime.sources import PIPELINE
from . import archive, erasures, lost_tail, new_topic, spool, store, uncounted
from .damage import Damage
from .job import Job

log = logging.getLogger(__name__)


def _finders(job: Job) -> Iterator[tuple[str, Iterator[Damage]]]:
    """Each may need those before it to have been mended."""
    yield "the store", store.find(job)
    yield "the archive", archive.find(job.settings)
    yield "the list of erasures", erasures.find_lost(job)
    for source in (PIPELINE, *job.other_sources()):
        topic = f"the topic {source}" if source.topic else "the topic"
        yield topic, new_topic.find(job, source)
        yield f"{topic}'s last records", lost_tail.find(job, source)
    yield "the numbers", uncounted.find(job)
    yield "the erasures", erasures.find_unfinished(job)
    yield "the spool", spool.find(job.settings)


def recover(job: Job, *, execute: bool = False) -> dict[str, Any]:
    """The document that `clickstream recover --json` prints. What cannot be mended holds up nothing else."""
    damages, unchecked = [], {}
    for what, found in _finders(job):
        try:
            for damage in found:
                outcome = _mend(damage, job) if execute else {"mended": False, "error": None}
                damages.append({name: getattr(damage, name) for name in ("part", "found", "lost", "plan")} | outcome)
        except ClickstreamError as error:
            unchecked.setdefault(str(error).splitlines()[0], []).append(what)
    return {
        "ok": not unchecked and all(damage["mended"] for damage in damages),
        "damage": damages,
        "unchecked": [{"what": parts, "why": why} for why, parts in unchecked.items()],
    }


def _mend(damage: Damage, job: Job) -> dict[str, Any]:
    if job.stop.is_set():
        return {"mended": False, "error": "Interrupted. Run the command again."}
    log.info("Mending: %s", damage.found)
    try:
        damage.mend()
    except Conflict as conflict:
        return {"mended": False, "error": f"Meanwhile, {conflict}. Run the command again."}
    except (ClickstreamError, OSError) as error:
        return {"mended": False, "error": str(error)}
    return {"mended": True, "error": None}
