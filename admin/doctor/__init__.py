"""Checks of everything that the pipeline depends on. Each fault comes with its remedy."""

from collections.abc import Callable
from typing import NamedTuple

from ...common.errors import ClickstreamError
from ...common.settings import Settings
from . import cluster, collector, groups, plan, storage
from .setup import Findings, Setup, Status

# Each with the checks that it builds on.
_CHECKS: dict[Callable[[Setup], Findings], list[str]] = {
    cluster.kafka: [],
    cluster.topics: ["kafka"],
    cluster.permissions: ["topics"],
    cluster.replicas: ["topics"],
    cluster.partitioner: ["topics"],
    cluster.registry: [],
    storage.store: [],
    storage.state: ["store"],
    storage.archive: [],
    storage.damage: [],
    storage.disk: [],
    plan.plan: [],
    collector.spool: [],
    collector.refusals: [],
    cluster.clock: ["topics", "store"],
    groups.apps: ["store"],
    groups.lag: ["topics", "store"],
}


class Finding(NamedTuple):
    check: str
    status: Status
    detail: str
    remedy: str | None = None


def doctor(settings: Settings) -> list[Finding]:
    """Changes nothing. A check is skipped if one that it builds on could not be made."""
    setup, findings, impossible = Setup(settings), [], set()
    for check, needs in _CHECKS.items():
        name = check.__name__
        if missing := [other for other in needs if other in impossible]:
            findings.append(Finding(name, "skipped", f"It needs the {missing[0]} check to pass."))
            impossible.add(name)
            continue
        try:
            findings += [Finding(name, found[0], *found[1:]) for found in check(setup)]
        except (ClickstreamError, OSError) as error:
            detail, _, remedy = str(error).partition("\n")
            findings.append(Finding(name, "failed", detail, remedy or None))
            impossible.add(name)
    return findings
