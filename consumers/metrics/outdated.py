"""Which groups' numbers are due for a replay."""

from collections.abc import Mapping

import sqlalchemy as sa

from ...common.settings import Settings
from ..store.generations import Generation, read_generation
from ..store.groups import COUNTING, Group, own_groups
from .definition import Definition, outdated_days, replay_command


def counting_groups(connection: sa.Connection, settings: Settings) -> dict[str, Group]:
    """The metrics and then each aggregate, by the group's name without its prefix."""
    groups = sorted(own_groups(connection, settings).values(), key=lambda group: group.kind != "metrics")
    return {group.name.removeprefix(settings.group("")): group for group in groups if group.kind in COUNTING}


def served_generations(connection: sa.Connection, settings: Settings) -> dict[str, Generation]:
    groups = counting_groups(connection, settings)
    return {name: read_generation(connection, group.generation) for name, group in groups.items()}


def outdated_groups(
    connection: sa.Connection, settings: Settings, since: int | None = None, codes: Mapping[str, str] = {}
) -> dict[str, str]:
    """For each that is, a warning with the command that rebuilds it. `codes` has aggregates' code, if it is known."""
    found = {}
    for name, group in counting_groups(connection, settings).items():
        generation, command = read_generation(connection, group.generation), replay_command(group)
        mismatch = Definition.stored(generation).mismatch(settings, command, codes.get(name))
        if warning := " ".join(filter(None, [mismatch, outdated_days(generation, since, command)])):
            if group.dropped and name not in codes:
                warning = f"It is outdated, and {group.app} no longer has it. Run `clickstream groups delete {name}`."
            found[name] = warning if name == "metrics" else f"{name}: {warning}"
    return found
