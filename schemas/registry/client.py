"""A Confluent-compatible schema registry: the id of our schema, and the schemas behind other ids."""

import codecs
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from ...common.errors import ClickstreamError, Unavailable, needing_extra
from ...common.settings import Settings
from ..wire.avro import CURRENT, Schema, confluent_header

Answer = TypeVar("Answer")

_TIMEOUT_SECONDS = 5
_UNKNOWN_FOR_SECONDS = 10
# A registry's own codes for a missing subject, version or schema. A proxy's 404, or a wrong path's, has none of them.
_NOT_FOUND = {40401, 40402, 40403}


class UnknownSchema(ClickstreamError):
    """The registry has no such schema, or has one that events cannot be read by."""


class SchemaRefused(ClickstreamError):
    """The registry answered, and will not take a schema."""


class Registry:
    """Whatever is not the registry's own answer raises `Unavailable`. An instance does not survive a fork."""

    def __init__(self, url: str) -> None:
        with needing_extra("registry", "The setting schema_registry.url"):
            from confluent_kafka import schema_registry  # It takes longer to load than all the rest of a producer.

        codecs.lookup("idna")  # Else the first request imports it, and a fork just then would hang the child.
        self.address, credentials = _split_url(url)
        # Kept out of the URL, which the HTTP client logs. Callers do their own retrying.
        properties = {"url": self.address, "basic.auth.user.info": credentials, "max.retries": 0}
        self._library = schema_registry
        try:
            self._client = schema_registry.SchemaRegistryClient(properties | {"timeout": _TIMEOUT_SECONDS})
        except OSError as error:
            raise ClickstreamError(f"The schema registry's client cannot load SSL_CERT_FILE: {error}.") from None
        self._writers: dict[int, Schema] = {}
        self._unknown: dict[int, str] = {}
        self._unknown_until = 0.0

    def check(self) -> None:
        """Raise, naming the cause, unless the registry answers."""
        self._ask(self._client.get_subjects, lambda subjects: isinstance(subjects, list))

    def header(self, topic: str) -> bytes:
        """What goes before our Avro in this topic. Looking up first lets a producer do with the right to read."""
        subject, schema = subject_of(topic), self._library.Schema(CURRENT.text)
        try:
            schema_id = self._ask(lambda: self._client.lookup_schema(subject, schema).schema_id)
        except UnknownSchema:
            schema_id = self._ask(lambda: self._client.register_schema(subject, schema))
        return confluent_header(schema_id)

    def writer(self, schema_id: int) -> Schema:
        """The schema with this id, which is `CURRENT` itself if it differs in nothing that changes a value."""
        if schema_id not in self._writers:
            # A run of bad records costs one request, and an id that is registered later is still found.
            if time.monotonic() >= self._unknown_until:
                self._unknown, self._unknown_until = {}, time.monotonic() + _UNKNOWN_FOR_SECONDS
            if schema_id in self._unknown:
                raise UnknownSchema(self._unknown[schema_id])
            try:
                self._writers[schema_id] = self._fetch(schema_id)
            except UnknownSchema as error:
                self._unknown[schema_id] = str(error)
                raise
        return self._writers[schema_id]

    def versions(self, topic: str) -> dict[int, str]:
        """The text of each version under the topic's subject."""
        subject = subject_of(topic)
        try:
            numbers = self._ask(lambda: self._client.get_versions(subject), lambda found: isinstance(found, list))
        except UnknownSchema:
            return {}
        return {n: self._ask(lambda n=n: self._client.get_version(subject, n).schema.schema_str) for n in numbers}

    def accepts(self, topic: str, schema: Schema) -> bool:
        """Whether the registry's own rules let this follow the subject's latest version."""
        return self._ask(lambda: self._client.test_compatibility(subject_of(topic), self._library.Schema(schema.text)))

    def _registered(self, schema_id: int) -> Any:
        """As the registry has it, of whatever type."""
        missing = UnknownSchema(f"the schema registry has no schema with the id {schema_id}")
        # Ids are positive 32-bit integers. Asked for another, a registry may answer as it does for a wrong path.
        if not 0 < schema_id < 2**31:
            raise missing
        try:
            return self._ask(lambda: self._client.get_schema(schema_id), lambda found: found.schema_str is not None)
        except UnknownSchema:
            raise missing from None
        except SchemaRefused as error:
            raise Unavailable(str(error)) from None

    def _fetch(self, schema_id: int) -> Schema:
        from .compatibility import parse_record_schema, reading_problems

        found = self._registered(schema_id)
        try:
            if found.schema_type not in (None, "AVRO"):
                raise ValueError(f"it is {found.schema_type}, not Avro")
            schema = parse_record_schema(found.schema_str or "")
            if problems := reading_problems(CURRENT, schema):
                raise ValueError("; ".join(problems))
        except ValueError as error:
            raise UnknownSchema(f"events cannot be read by the registry's schema {schema_id}: {error}") from None
        return CURRENT if schema.header == CURRENT.header else schema

    def _ask(self, request: Callable[[], Answer | None], is_sound: Callable[[Answer], bool] | None = None) -> Answer:
        registry = f"The schema registry at {self.address}"
        try:
            answer = request()
            if answer is not None and (is_sound is None or is_sound(answer)):
                return answer
            cause = "sent what is no registry's answer"
        except self._library.SchemaRegistryError as error:
            status, detail = error.http_status_code, " ".join(str(error.error_message).split())[:300].rstrip(".")
            if status == 404 and error.error_code in _NOT_FOUND:
                raise UnknownSchema(f"{registry} says: {detail}.") from None
            if status in (409, 422):
                raise SchemaRefused(
                    f"{registry} refuses the schema: {detail}.\nRun `clickstream schemas check` for the reason."
                ) from None
            cause = _http_cause(error)
        except (ValueError, TypeError, AttributeError, KeyError):
            cause = "sent what is no registry's answer"
        except Exception as error:  # Those of whichever HTTP library the client found.
            cause = f"does not answer ({type(error).__name__}: {error})"
        self._client.clear_caches()  # It keeps even an answer that makes no sense.
        raise Unavailable(f"{registry} {cause}.\nCheck that it is up, and the setting schema_registry.url.")


def open_registry(settings: Settings) -> Registry | None:
    """The registry that the settings name, if any. Nothing is asked of it yet."""
    url = settings.schema_registry.url
    return Registry(url.get_secret_value()) if url else None


def subject_of(topic: str) -> str:
    return f"{topic}-value"


def _split_url(url: str) -> tuple[str, str]:
    """The address, and USER:PASSWORD. All before the last @ is secret, even where it is not percent-encoded."""
    with suppress(ValueError):
        if parts := re.fullmatch(r"(https?://)(?:([^:]*):?(.*)@)?([^@,?#\s]+)", url.strip()):
            scheme, user, password, place = parts.groups("")
            if (address := urlsplit(scheme + place)).hostname and address.port != 0:
                return scheme + place, f"{unquote(user)}:{unquote(password)}"
    raise ClickstreamError("Setting schema_registry.url: expected http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH].")


def _http_cause(error: Any) -> str:
    """Without the answer's body, in which a proxy may repeat the request's credentials."""
    status = error.http_status_code
    if status == 401:
        return "refuses the user name or password (HTTP 401)"
    if status == 403:
        return "denies these credentials the right to read or register the schema (HTTP 403)"
    if status == 404:
        return "is not at that path: the HTTP 404 comes from something else, such as a proxy"
    return f"answers with HTTP {status}"
