"""Which events are erased. Every reader of events asks here."""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

import polars as pl
from confluent_kafka import Message

from ...common.errors import ClickstreamError
from ...common.settings import Settings
from ...common.times import to_ms
from ...schemas import values
from ...schemas.event import ClickEvent
from ...schemas.wire.codec import UnreadableRecord, decode
from ...schemas.wire.envelope import open_envelope
from .entries import ANY_SITE, Erasure, Role, hasher

COLUMNS = ("site", "user_id", "timestamp", "received_at")
"""What the filter needs of an event."""

_RULES = {"user_id": pl.String, "only_site": pl.String, "before": pl.Int64}


class Rule(NamedTuple):
    role: Role
    site: str
    before: int


class Erased:
    """The list at one time. It only grows, so its length is its version."""

    def __init__(self, settings: Settings, erasures: Iterable[Erasure] = ()) -> None:
        self._settings, self.erasures = settings, sorted(erasures, key=lambda erasure: erasure.at)
        self._latest = -sys.maxsize
        by_key = defaultdict[str, dict[str, tuple[Rule, ...]]](dict)
        for erasure in (erasure for erasure in self.erasures if erasure.hashes):
            if not (key := erasure.key_in(settings)):
                raise ClickstreamError(
                    "The list of erasures was made under an erasure_key that these settings do not have.\n"
                    "Set erasure_key as `clickstream erase` had it."
                )
            rules, before = by_key[key], sys.maxsize if erasure.suppress else erasure.at
            self._latest = max(self._latest, before)
            for role, sites in erasure.hashes.items():
                for site, digests in sites.items():
                    rule = (Rule(role, site, before),)
                    rules.update({digest: rules.get(digest, ()) + rule for digest in digests})
        self._tables: list[tuple[Callable[[str], str], dict[str, tuple[Rule, ...]]]]
        self._tables = [(hasher(key), rules) for key, rules in by_key.items()]

    def __len__(self) -> int:
        return len(self.erasures)

    def only(self, times: Collection[int]) -> "Erased":
        return Erased(self._settings, (erasure for erasure in self.erasures if erasure.at in times))

    def rules(self, user: str, role: Role = "erased") -> list[Rule]:
        return [rule for digest, rules in self._tables for rule in rules.get(digest(user), ()) if rule.role == role]

    def has(self, user: str, site: str | None = None, earliest: int = 0, role: Role = "erased") -> bool:
        """For an event whose earlier time is this. By default, on any site and whenever."""
        return any(
            earliest < rule.before and (site is None or rule.site in (ANY_SITE, site))
            for rule in self.rules(user, role)
        )

    def has_everywhere(self, user: str) -> bool:
        """Whether some erasure took the id when no other site had it."""
        return len(self.rules(user)) > len(self.rules(user, "elsewhere"))

    def covers(self, events: pl.DataFrame) -> pl.Series:
        """For `COLUMNS`, in the wire's units or the archive's. It hashes each user once, and no later event's."""
        earliest = pl.min_horizontal(
            pl.col(name) if events.schema[name].is_integer() else pl.col(name).dt.epoch("ms") for name in COLUMNS[2:]
        )
        events = events.select("site", "user_id", earliest=earliest)
        users = events["user_id"].filter(events["earliest"] < self._latest).unique().to_list()
        listed = {user for digest, rules in self._tables for user in users if digest(user) in rules}
        covered = pl.repeat(False, len(events), eager=True)
        if not (found := [(user, rule.site, rule.before) for user in listed for rule in self.rules(user)]):
            return covered
        met = events.with_row_index().join(pl.DataFrame(found, _RULES, orient="row"), "user_id")
        is_there = (pl.col("only_site") == ANY_SITE) | (pl.col("only_site") == pl.col("site"))
        return covered.scatter(met.filter(is_there, pl.col("earliest") < pl.col("before"))["index"].unique(), True)

    def without(self, events: pl.DataFrame) -> pl.DataFrame:
        if not (self._tables and len(events)) or not (covered := self.covers(events)).any():
            return events
        return events.filter(~covered)

    def covers_event(self, event: ClickEvent) -> bool:
        return bool(self._tables) and self.has(event.user_id, event.site, _earliest(event))

    def is_surely_theirs(self, people: Iterable[tuple[str, str | None, int]]) -> bool:
        """For a record to export or delete. One that names no site may be another site's, if that has the id too."""
        return any(self.has(user, site, at) and (site or self.has_everywhere(user)) for user, site, at in people)

    def covers_message(self, message: Message) -> bool:
        """For a record of the pipeline's topic, or a dead letter."""
        return bool(self._tables) and any(self.has(*named) for named in people_of(message, self._settings))


def people_of(message: Message, settings: Settings) -> list[tuple[str, str | None, int]]:
    if (envelope := open_envelope(message)) is None:
        return people_in(message.key(), message.value(), message.timestamp()[1])
    is_keyed_by_user = envelope.topic == settings.topic.name
    return people_in(message.key() if is_keyed_by_user else None, message.value(), envelope.timestamp)


def people_in(key: bytes | None, value: bytes | None, sent: int) -> list[tuple[str, str | None, int]]:
    """Whose a record is, with its site and earlier time. One that is no event goes by its key and its JSON's user."""
    with suppress(UnreadableRecord):
        event = decode(value, key, event_id="any", received_at=sent)
        return [(event.user_id, event.site, _earliest(event))]
    users, site = [key.decode(errors="replace") if key else None], None
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(value or b""), dict):
            named = (document.get(name) for name in ("userId", "user_id", "anonymousId", "anonymous_id"))
            users.append(next(filter(None, map(values.identifier, named)), None))
            site = values.text(document.get("site"))
    return [(user, site, sent) for user in users if user]


def _earliest(event: ClickEvent) -> int:
    return to_ms(min(event.timestamp, event.received_at))
