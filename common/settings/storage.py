"""The store, the archive and the outbox."""

import re
from datetime import timedelta
from typing import Any

from pydantic import (
    ByteSize,
    Field,
    SecretStr,
    field_validator,
)

from .values import Duration, Section


class StoreSettings(Section):
    url: SecretStr | None = None
    """sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE. By default, SQLite in data_dir."""
    pool_size: int = Field(default=5, ge=1)
    """Connections that one process keeps."""
    connect_timeout: Duration = timedelta(seconds=5)
    """How long to wait for a connection, or for SQLite's write lock."""
    statement_timeout: Duration = timedelta(seconds=30)
    """PostgreSQL ends a statement or transaction that takes longer."""


class ArchiveSettings(Section):
    url: str | None = None
    """A folder, or s3://BUCKET/PATH. By default, a folder in data_dir."""
    storage: dict[str, Any] = Field(default={}, repr=False)
    """Options for S3, such as aws_endpoint_url, aws_region, aws_access_key_id and aws_secret_access_key."""
    commit_every: Duration = timedelta(minutes=1)
    """The longest that an event waits to be written. A full worker.batch_size is written sooner."""
    upkeep_every: Duration = timedelta(hours=1)
    """How often small files are compacted, and unused ones removed."""
    tables_every: Duration = timedelta(minutes=10)
    """How often the clean tables take in new events."""
    expire_after: Duration | None = None
    """Days older than this, in event time, are deleted for good. By default, none is."""
    query_memory: ByteSize = Field(default=ByteSize(1 << 30), ge=1 << 27)
    """The most memory for one query. Beyond it, a query uses temporary files in data_dir."""

    @field_validator("url")
    @classmethod
    def _folder_or_s3(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"s3://[^/@:]+(/.*)?|(file://)?(?!.*://).+", url):
            raise ValueError("it must be a folder, or s3://BUCKET/PATH with any keys in archive.storage")
        return url


class OutboxSettings(Section):
    url: SecretStr | None = None
    """The application's database, whose outbox `clickstream relay` sends. By default, the store."""
