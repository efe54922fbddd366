"""One request from its bytes to its answer, whatever the protocol."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from starlette.types import Receive

from ...common.settings import Settings
from ...common.text import repair
from ...common.times import now_ms
from ...schemas.plan.violations import Violation
from ...schemas.values import MAX_REVENUE
from ...schemas.wire.records import KafkaRecord
from ..violations import Gate
from . import instruments
from .bodies import Bodies, drafts_of, json_values
from .cookieless import NOT_COOKIELESS, Cookieless, fault_nameless
from .countries import Countries
from .drafts import Adapter, Caller, Draft, Refusal
from .records import RecordMaker, RequestFacts, as_completed
from .refusals import Refusals
from .salts import Salts
from .sending import AsyncSender, Batching
from .sources import Source, Sources, key_in
from .spool import Spool

log = logging.getLogger(__name__)

_IN_KAFKA, _IN_SPOOL = instruments.EVENTS.labels("kafka"), instruments.EVENTS.labels("spool")


class Request(NamedTuple):
    peer: str
    headers: Mapping[bytes, bytes]
    query: Mapping[str, str]
    receive: Receive | None
    """None where the query is the event."""


class Outcome(NamedTuple):
    accepted: int
    rejected: list[dict[str, Any]]
    warnings: list[dict[str, Any]]
    """Of events that were accepted."""
    anonymous_id: str | None = None
    """The caller's own for today, where it is a cookieless tag."""


class Intake:
    def __init__(self, settings: Settings, workers: int) -> None:
        gate = Gate.of(settings)
        self.countries, self.sources = Countries(settings.collector), Sources(settings.collector, workers)
        self.sender, self.spool, self.refusals = AsyncSender(settings), Spool(settings), Refusals(settings, gate)
        self._maker, self._bodies = RecordMaker(settings, self.countries, gate), Bodies()
        self._most_in_flight, self.in_flight = settings.collector.max_in_flight, 0
        self._batching, self._was_spooling = Batching(), False
        self.cookieless = None
        if settings.collector.has_cookieless:
            self.cookieless = Cookieless(Salts(settings), self.countries, self._maker.rules)
            self.cookieless.salts.start()

    async def take(self, protocol: str, adapt: Adapter, request: Request) -> Outcome:
        """Returns once all is safe. Raises `Refusal`."""
        if self.in_flight >= self._most_in_flight:
            raise Refusal(503, "overloaded", "Too many requests are in flight.")
        began, header, receive = time.monotonic(), request.headers.get, request.receive
        self.in_flight += 1
        try:
            if receive:
                values = json_values(
                    await self._bodies.read(receive, header(b"content-length"), header(b"content-encoding", b""))
                )
            else:
                values = [dict(request.query)]
            records, outcome = self._records(protocol, adapt, values, request)
            del values
            if receive:  # They can be far larger than the body.
                self._bodies.hold(receive, sum([len(record.value or b"") for record in records]))
            if records:
                if self.in_flight > 1:  # A client that is alone would only wait for itself.
                    await self._batching.join(len(records))
                await self._store(records)
        finally:
            self.in_flight -= 1
            if receive:
                self._bodies.release(receive)
        if outcome.rejected:
            instruments.REJECTED.inc(len(outcome.rejected))
        if outcome.warnings:
            instruments.UNREADABLE_REVENUE.inc(sum(each["code"] == "unreadable_revenue" for each in outcome.warnings))
        instruments.SECONDS.observe(time.monotonic() - began)
        return outcome

    def _records(
        self, protocol: str, adapt: Adapter, values: list[Any], request: Request
    ) -> tuple[list[KafkaRecord], Outcome]:
        headers = request.headers
        agent = repair(headers.get(b"user-agent", b"").decode(errors="replace"))
        # A server's SDK has a user agent and an address too, which say nothing of the visitor.
        from_browser = b"origin" in headers or agent.startswith("Mozilla/")
        adapted = adapt(values, Caller(agent, from_browser))
        drafts = drafts_of(adapted, headers.get(b"user-agent", b""))
        whole, sources = (
            (None, [None] * len(drafts)) if self.sources.is_open else self._admit(drafts, adapted.key, request)
        )
        facts = RequestFacts(
            protocol, now_ms(), agent if from_browser else None, self.countries.of_request(request.peer, headers)
        )
        records, rejected, warnings, make = [], [], [], self._maker.event
        anonymous_id, is_our_tag = None, "cookieless" in request.query
        if self.cookieless and any(source and source.is_cookieless for source in (whole, *sources)):
            client = self.cookieless.client(request.peer, headers, agent, from_browser)
            for index, code, message in self.cookieless.identify(drafts, sources, client, facts.received_at):
                warnings.append(_problem(index, drafts[index], code, message))
            if is_our_tag and whole:
                anonymous_id = self.cookieless.visitor(whole, client, facts.received_at)
        elif is_our_tag:
            if not drafts:
                raise Refusal(400, "not_cookieless", f"{NOT_COOKIELESS}.")
            fault_nameless(drafts)
        for draft, source in zip(drafts, sources, strict=True):
            try:
                record, lacks_amount = make(draft, source, facts)
                if lacks_amount:
                    why = self._maker.redactor.text(_why_no_amount(draft))
                    warnings.append(_problem(len(records), draft, "unreadable_revenue", why))
            except ValueError as error:
                why = self._maker.redactor.text(str(error))
                rejected.append(_problem(len(records), draft, "invalid_event", why))
                given = as_completed(draft, error.record) if isinstance(error, Violation) else draft
                record = self._maker.dead_letter(given, source, facts, why)
            records.append(record)
        return records, Outcome(len(records) - len(rejected), rejected, warnings, anonymous_id)

    def _admit(
        self, drafts: Sequence[Draft], body_key: Any, request: Request
    ) -> tuple[Source | None, list[Source | None]]:
        """The source of the whole request, if it has one, and that of each draft."""
        find, query, origin = self.sources.find, request.query, request.headers.get(b"origin")
        keys = (key_in(request.headers.get(b"authorization", b"")), query.get("key"), query.get("writeKey"), body_key)
        whole = next(filter(None, map(find, keys)), None)
        sources = [whole or find(draft.get("key")) for draft in drafts]
        if not (whole or any(sources)):
            raise Refusal(401, "unknown_key", _why_unknown([*keys, *(draft.get("key") for draft in drafts[:1])]))
        for source, events in (Counter(sources) or {whole: 0}).items():
            if source:
                source.admit(None if origin is None else origin.decode("latin-1"), events)
        for draft, source in zip(drafts, sources, strict=True):
            if source is None:
                draft.setdefault("fault", "the write key is missing or unknown")
        return whole, sources

    async def _store(self, records: Sequence[KafkaRecord]) -> None:
        """A spool that holds any event is the open circuit breaker: new events queue behind it, which keeps order.

        Dead letters have a breaker of their own, so that one which Kafka refuses sends no event to the spool.
        """
        events, letters = [r for r in records if r.topic is None], [r for r in records if r.topic]
        if events and self.spool.backlog() and not await self.spool.empties():
            self._announce("backlog")
            return await self._to_spool(records, "backlog", were_sent=False)
        if letters and self.spool.has_letters():
            await self._to_spool(letters, "backlog", were_sent=False)
            letters = []
        # Both are on their way before either is waited for.
        sending = [(part, self.sender.send(part)) for part in (events, letters) if part]
        for part, answer in sending:
            failure = await answer
            if part is events:
                self._announce(failure)
            if failure:
                await self._to_spool(part, failure, were_sent=True)
            else:
                _IN_KAFKA.inc(len(part))

    async def _to_spool(self, records: Sequence[KafkaRecord], reason: str, *, were_sent: bool) -> None:
        instruments.FALLBACKS.labels(reason).inc()
        await self.spool.add(records, were_sent)
        _IN_SPOOL.inc(len(records))

    def _announce(self, failure: str | None) -> None:
        if bool(failure) != self._was_spooling:
            self._was_spooling = bool(failure)
            log.warning("Events go to the spool (%s).", failure) if failure else log.info("Events go to Kafka again")


def _problem(index: int, draft: Draft, code: str, message: str) -> dict[str, Any]:
    event_id = draft.get("event_id")
    return {
        "index": index,
        "eventId": event_id[:200] if type(event_id) is str else None,
        "code": code,
        "message": message,
    }


def _why_unknown(keys: list[Any]) -> str:
    """A wrong key may be some other secret, so only its start is shown."""
    if not (given := next(filter(None, keys), None)):
        return "The write key is missing."
    if type(given) is not str:
        return "The write key is not text."
    return f"The write key {repair(given[: min(len(given) // 2, 4)])}… is unknown."


def _why_no_amount(draft: Draft) -> str:
    cause = f"the revenue {draft['revenue']!r:.60} is not a number such as 19.99, of at most {MAX_REVENUE:,}"
    if draft["revenue"] in (None, ""):
        cause = "the order or refund has no amount"
    return f"{cause}; the event is kept, and adds nothing to revenue"
