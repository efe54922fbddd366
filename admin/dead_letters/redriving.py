"""Sending the open dead letters back as they are."""

import logging
from collections.abc import Sequence

from ...common.settings import Settings
from ...consumers.runtime.letters import Letter
from ...schemas.plan.violations import is_blocked
from ...schemas.wire.envelope import NO_PARTITION
from .files import as_they_are
from .reading import LetterFilter, read_letters, select, unresolved
from .sending import Mended, send_back

log = logging.getLogger(__name__)


def redrive(settings: Settings, only: LetterFilter, *, dry_run: bool = False) -> list[str]:
    """Send the open ones back as they are, and mark them as resolved. Returns their ids."""
    letters = unresolved(select(settings, read_letters(settings), only), only)
    refused = [letter for letter in letters if letter.latest.envelope.partition == NO_PARTITION]
    allowed = _now_allowed(settings, refused)
    left = {letter.id for letter in refused} - allowed.keys()
    if left:
        log.warning("%d event(s) that the collector refused are left out. `dlq export` has them mended.", len(left))
    return send_back(settings, [letter for letter in letters if letter.id not in left], allowed, only, dry_run)


def _now_allowed(settings: Settings, refused: Sequence[Letter]) -> Mended:
    """Where the tracking plan has blocked an event, it may be the plan that was mended."""
    blocked = [letter for letter in refused if is_blocked(letter.latest.envelope.error)]
    return as_they_are(settings, blocked) if blocked else {}
