"""Rebuilding the numbers beside those being served, going back, counting some days again, and freezing old days."""

from .archive_lag import catch_up_archive
from .every_group import replay_all, still_outdated
from .prune import prune
from .rebuild import replay, revert
from .recount import not_recountable, recount

__all__ = [
    "catch_up_archive",
    "not_recountable",
    "prune",
    "recount",
    "replay",
    "replay_all",
    "revert",
    "still_outdated",
]
