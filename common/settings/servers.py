"""The collector and the dashboard."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    IPvAnyNetwork,
    SecretStr,
    field_validator,
    model_validator,
)

from .values import Duration, Names, Port, Section, split


class SourceSettings(Section):
    key: str = Field(min_length=1, repr=False)
    site: str = Field(default="default", min_length=1)
    source: str | None = None
    origins: Names = ()
    rate: float | None = Field(default=None, gt=0)
    cookieless: bool = False

    @field_validator("origins")
    @classmethod
    def _are_origins(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        for origin in origins:
            if not re.fullmatch(r"\*|[a-z*-]+://[^/\s]+/?", origin):
                raise ValueError(f"{origin!r} is not an origin such as https://shop.example or https://*.shop.example")
        return origins


class CollectorSettings(Section):
    host: str = "127.0.0.1"
    """Where the collector listens."""
    port: Port = 8080
    """0 takes a free port and logs it."""
    metrics_port: Port | None = None
    """Moves /metrics to this port of worker.host. With --workers, each takes the next."""
    sources: tuple[SourceSettings, ...] = ()
    """Write keys, each with a site, and any of a source, allowed origins, a rate in events a second and cookieless."""
    open: bool = False
    """Accept events without a key on a host other than loopback."""
    deny: Names = ()
    """Properties and query parameters to remove before anything is stored."""
    trusted_proxies: Annotated[tuple[IPvAnyNetwork, ...], BeforeValidator(split)] = ()
    """The addresses or networks whose X-Forwarded-For and country_header count."""
    country_header: str | None = None
    """A header in which a trusted proxy names the visitor's country."""
    geoip_file: Path | None = None
    """A MaxMind country or city database."""
    kafka_timeout: Duration = timedelta(seconds=2)
    """How long a request waits for Kafka before it goes to the spool."""
    spool_size: ByteSize = ByteSize(1 << 30)
    """With this much in the spool, requests get 503."""
    max_in_flight: int = Field(default=2000, ge=1)
    """With this many unanswered in one process, requests get 503."""

    @property
    def has_cookieless(self) -> bool:
        return any(source.cookieless for source in self.sources)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({source.key for source in self.sources}) < len(self.sources):
            raise ValueError("two sources have the same key")
        if self.country_header and not self.trusted_proxies:
            raise ValueError("country_header counts only from trusted_proxies, and there are none")
        return self


class DashboardSettings(Section):
    host: str = "127.0.0.1"
    """Where the dashboard listens. Any address but loopback needs a password."""
    port: Port = 8081
    """0 takes a free port and logs it."""
    password: SecretStr | None = None
    """What a browser must give, with any user name."""
    allowed_hosts: Names = ()
    """Names that it may be reached by, beside localhost and IP addresses."""
    collector_url: str | None = None
    """The collector's public address, for the snippet to paste. By default, collector.host and collector.port."""
    query_timeout: Duration = timedelta(seconds=30)
    """A query that takes longer is ended."""
