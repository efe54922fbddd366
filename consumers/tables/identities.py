"""Whose an anonymous event is, by the stored sign-ins and the backlog's."""

from collections.abc import Sequence

from . import views
from .backlog import Backlog
from .ledger import Ledger, Part
from .reading import Reader


class Identities:
    """A sign-in can claim events of any age. So a part is not rewritten at once, and its readers apply the changes.

    It makes `pairs`, which has each user and anonymous id that were seen together, and `new_pairs`, the backlog's.
    """

    def __init__(self, reader: Reader, ledger: Ledger, backlog: Backlog, site: str = "true") -> None:
        self._reader, self._ledger, self._corrections = reader, ledger, dict[int, str | None]()
        kept = views.without_excluded(f"(FROM {backlog.rows(reader, backlog.files)} WHERE {site})", reader.definition)
        reader.create("new_pairs", views.pairs(f"({kept})"), is_table=True)
        parts, self._stands = ledger.of("sign_ins"), views.not_on(backlog.voided)
        self._stored = f"(FROM {reader.parts(parts)} WHERE {site})" if parts else "(FROM new_pairs WHERE false)"
        self._has_voided = bool(backlog.voided)
        self.pairs = views.union("FROM new_pairs", f"FROM {self._stored} WHERE {self._stands}")

    def look_up(self, anonymous_keys: str) -> None:
        """Make `owners`, for these keys and the backlog's sign-ins, and `changes`: those that the backlog alters."""
        create, asked = self._reader.create, [anonymous_keys, "SELECT anonymous_key FROM new_pairs"]
        if self._has_voided:
            asked.append(f"SELECT anonymous_key FROM {self._stored} WHERE NOT {self._stands}")
        create("known_pairs", f"FROM {self._stored} WHERE anonymous_key IN ({' UNION ALL '.join(asked)})", True)
        create("owners", views.owners(views.union("FROM new_pairs", f"FROM known_pairs WHERE {self._stands}")), True)
        create(
            "changes",
            f"""SELECT anonymous_key, coalesce(o.person_id, b.anonymous_id) AS person_id,
                coalesce(o.person_key, anonymous_key) AS person_key, {self._ledger.step + 1}::BIGINT AS step
            FROM owners o FULL JOIN ({views.owners("known_pairs")}) b USING (anonymous_key)
            WHERE o.person_id IS DISTINCT FROM b.person_id""",
        )

    def corrections(self, step: int) -> str | None:
        """A table of the changes since that step, if there are any. Earlier ones may be there too, and do no harm."""
        step = min([step, *self._corrections])
        stored = [part for part in self._ledger.of("changes") if part.step > step]
        step = step if stored else self._ledger.step
        if step not in self._corrections:
            changes = views.union("FROM changes", stored and f"FROM {self._reader.parts(stored)} WHERE step > {step}")
            query = f"FROM {changes} QUALIFY row_number() OVER (PARTITION BY anonymous_key ORDER BY step DESC) = 1"
            name = self._reader.create(f"corrections_{step}", query, is_table=True)
            self._corrections[step] = name if self._reader.count(name) else None
        return self._corrections[step]

    def corrected(self, source: str, parts: Sequence[Part]) -> str:
        """The source, which reads these parts, with each row's person as it is now."""
        corrections = self.corrections(min(part.step for part in parts))
        return views.with_owners(source, corrections) if corrections else source
