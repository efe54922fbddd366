"""A visitor's address, and its country."""

import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import maxminddb

from ...common.errors import ClickstreamError
from ...common.settings import CollectorSettings

_COUNTRY = re.compile(r"(?!XX|ZZ)[A-Z]{2}")
_PORT = re.compile(r"^\[(.*)\](?::\d+)?$|^([\d.]+):\d+$")


def without_port(address: str) -> str:
    return _PORT.sub(r"\1\2", address)


class Countries:
    def __init__(self, settings: CollectorSettings) -> None:
        self._proxies = settings.trusted_proxies
        self._header = (settings.country_header or "").lower().encode()
        self.is_proxy = lru_cache(maxsize=1024)(self._is_trusted)
        try:
            self._file = maxminddb.open_database(settings.geoip_file) if settings.geoip_file else None
        except (OSError, ValueError, maxminddb.InvalidDatabaseError) as error:
            raise ClickstreamError(f"collector.geoip_file is no MaxMind database: {error}") from None

    def of_request(self, peer: str, headers: Mapping[bytes, bytes]) -> str | None:
        if not (self._header or self._file):
            return None
        if self.is_proxy(peer) and _COUNTRY.fullmatch(
            named := headers.get(self._header, b"").decode("latin-1").upper()
        ):
            return named
        return self.of_address(self.client_address(peer, headers))

    def client_address(self, peer: str, headers: Mapping[bytes, bytes]) -> str:
        """Each proxy appends its own client, so all before the last stranger is that stranger's word."""
        if self.is_proxy(peer):
            for hop in reversed(headers.get(b"x-forwarded-for", b"").decode("latin-1").split(",")[-20:]):
                peer = without_port(hop.strip()) or peer
                if not self.is_proxy(peer):
                    break
        return peer

    def of_address(self, address: Any) -> str | None:
        if self._file is not None:
            with suppress(ValueError, TypeError, KeyError):
                found: Any = self._file.get(str(address))
                return found["country"]["iso_code"]
        return None

    def _is_trusted(self, text: str) -> bool:
        try:
            address = ipaddress.ip_address(text)
        except ValueError:
            return False
        return any((getattr(address, "ipv4_mapped", None) or address) in network for network in self._proxies)
