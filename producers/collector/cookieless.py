"""Visitors who have no cookie: a hash of their site, address and user agent, under the day's salt."""

import hashlib
import ipaddress
import logging
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

from ...schemas import values
from ...schemas.cookieless import HASH_BYTES, daily_id, day_in
from ...schemas.rules import Rules, corrected_time
from . import instruments
from .countries import Countries, without_port
from .drafts import Draft
from .salts import Salts
from .sources import Source

log = logging.getLogger(__name__)

NOT_COOKIELESS = "The tag has data-cookieless, but its key's source lacks cookieless = true"
_NO_ADDRESS = (
    "the source is cookieless, so an event that a server passes on needs the visitor's ip as one address, "
    "or a userId that is not its anonymousId"
)
_WARNINGS = {
    "own_anonymous_id": "the source is cookieless, so the tracker's anonymous id was replaced. "
    "The tracker may still store it: add data-cookieless to the tag, or turn the tracker's storage off",
    "proxy_address": "the source is cookieless, and the address is a proxy's, so visitors with one user agent count as "
    "one. The proxy must send X-Forwarded-For, and be in collector.trusted_proxies",
}
_LOG_SECONDS = 600
_REMEMBERED = 100_000
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_FORWARDING = (b"x-forwarded-for", b"x-real-ip", b"forwarded")


class Client(NamedTuple):
    """Who made a request."""

    network: bytes | None
    user_agent: str
    is_browser: bool
    is_proxy: bool


def network_of(address: Any) -> bytes | None:
    """An IPv4 address, or the first half of an IPv6 one: a device changes the rest, for privacy."""
    try:
        found = ipaddress.ip_address(without_port(address.strip()) if type(address) is str else "")
    except ValueError:
        return None
    if isinstance(found, ipaddress.IPv6Address):
        if found in _NAT64:
            return found.packed[12:]
        found = found.ipv4_mapped or (found.teredo[1] if found.teredo else found)
    return None if found.is_unspecified else found.packed[:8]


class Cookieless:
    def __init__(self, salts: Salts, countries: Countries, rules: Rules) -> None:
        self.salts, self._countries, self._rules = salts, countries, rules
        self._logs_at: dict[tuple[str, str], float] = {}
        self._recent: OrderedDict[int, str] = OrderedDict()

    def client(self, peer: str, headers: Mapping[bytes, bytes], user_agent: str, is_browser: bool) -> Client:
        network = network_of(address := self._countries.client_address(peer, headers))
        if network is None or self._countries.is_proxy(peer):
            is_proxy = network is None or address == peer
        else:  # A public address that forwards is more likely the proxy of the visitor's employer than ours.
            is_proxy = any(name in headers for name in _FORWARDING) and not ipaddress.ip_address(peer).is_global
        return Client(network or network_of(peer), user_agent, is_browser, is_proxy)

    def visitor(self, source: Source, client: Client, now: int) -> str:
        return _hashed(*self.salts.of(self.salts.day_of(now)), source, client.network or b"", client.user_agent)

    def identify(
        self, drafts: Sequence[Draft], sources: Sequence[Source | None], client: Client, now: int
    ) -> Iterator[tuple[int, str, str]]:
        """Give the drafts of cookieless sources their ids. Yields an index, a code and a message for each warning."""
        warned = set()
        for index, (draft, source) in enumerate(zip(drafts, sources, strict=True)):
            if source and source.is_cookieless:
                for code in self._identify(draft, source, client, now):
                    if code not in warned:
                        warned.add(code)
                        self._note(source, code)
                        yield index, code, _WARNINGS[code]

    def _identify(self, draft: Draft, source: Source, client: Client, now: int) -> list[str]:
        given, user = _id(draft.pop("anonymous_id", None)), _id(draft.get("user_id"))
        if user == given or day_in(user):
            given, user = given or user, None
            draft.pop("user_id", None)
        if type(properties := draft.get("properties")) is dict and _id(properties.get("previousId")) == given:
            properties.pop("previousId", None)  # An alias repeats it there.
        wanted = self.salts.day_of(corrected_time(draft | {"received_at": now}, self._rules))
        day, salt = self.salts.of(wanted)
        # The script repeats the id that it was told, so that a retry is a copy from any address and on any day.
        if (told := day_in(given)) and str(wanted) <= told <= str(day):
            draft["anonymous_id"] = self._as_before(draft, source, client, given)
            return ["proxy_address"] if client.is_proxy and client.is_browser else []
        warnings = ["own_anonymous_id"] if given and not told and given != f"anonymous-{draft.get('event_id')}" else []
        agent = draft.get("user_agent")
        if network := draft.get("ip") and network_of(draft["ip"]):
            agent = agent or (client.user_agent if draft.get("is_direct") else "")
        elif draft.get("is_direct") and (client.is_browser or not user):  # With a user, it may well be a server.
            network, agent = client.network, client.user_agent
            warnings += ["proxy_address"] * client.is_proxy
        if network:
            draft["anonymous_id"] = self._as_before(
                draft, source, client, _hashed(day, salt, source, network, str(agent))
            )
            return warnings
        if not user:
            draft.setdefault("fault", _NO_ADDRESS)
        return []

    def _as_before(self, draft: Draft, source: Source, client: Client, visitor: str) -> str:
        """Other trackers repeat no id, so only memory can tell that an event from a new address is a retry."""
        if not (draft.get("event_id") and draft.get("timestamp")):
            return visitor
        key = hash(repr((source.fields["site"], client.user_agent, draft["event_id"], draft["timestamp"])))
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
        return self._recent.setdefault(key, visitor)

    def _note(self, source: Source, code: str) -> None:
        instruments.COOKIELESS_WARNINGS.labels(code).inc()
        if time.monotonic() >= self._logs_at.get(key := (source.fields["site"], code), 0):
            self._logs_at[key] = time.monotonic() + _LOG_SECONDS
            log.warning("On the site %r, %s.", key[0], _WARNINGS[code])


def fault_nameless(drafts: Sequence[Draft]) -> None:
    """For a cookieless tag on another source. Its dead letters then name the cause."""
    for draft in drafts:
        if not (_id(draft.get("user_id")) or _id(draft.get("anonymous_id"))):
            draft.setdefault("fault", NOT_COOKIELESS)


def _id(value: Any) -> Any:
    """As the rules will read it. One that they refuse is left for them to name."""
    with suppress(ValueError):
        value = values.identifier(value)
    return value


def _hashed(day: date, salt: bytes, source: Source, network: bytes, user_agent: str) -> str:
    text = f"{source.fields['site']}\x00{network.hex()}\x00{user_agent}".encode(errors="replace")
    return daily_id(day, hashlib.blake2b(text, key=salt, digest_size=HASH_BYTES).digest())
