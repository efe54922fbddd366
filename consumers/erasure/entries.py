"""One erasure as the list has it: keyed hashes of ids, and a record that names nobody."""

import hashlib
import json
from collections.abc import Callable
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from ...common.errors import ClickstreamError
from ...common.settings import Settings

VERSION = 1
ANY_SITE = ""

Role = Literal["erased", "shared", "elsewhere"]
"""An id is erased, or is an anonymous id that was left as shared. An erased one may be in use on another site too."""


class Erasure(BaseModel, frozen=True):
    format: int = VERSION
    at: int
    """Its time, and its name."""
    suppress: bool
    key_id: str
    key: str | None
    """None where it is the setting `erasure_key`, and in the archive's copy."""
    hashes: dict[Role, dict[str, list[str]]] = {}
    """By site."""
    people: int = 0
    events: int = 0
    hours: list[int] = []
    """The UTC hours that had their events."""
    has_archive: bool = False
    surveyed: tuple[str, dict[int, int]] | None = None
    """The topic's id, and the offsets that `hours` go up to. None once no worker can have counted any more."""
    finished_at: int | None = None

    @classmethod
    def read(cls, text: str | bytes) -> Self:
        try:
            if (version := json.loads(text)["format"]) > VERSION:
                raise ClickstreamError(f"An erasure has format {version}, which is too new. Upgrade clickstream.")
            return cls.model_validate_json(text)
        except (ValidationError, ValueError, KeyError, TypeError):
            raise ClickstreamError(
                "The list of erasures holds a record that clickstream did not write, or that is damaged.\n"
                "If it is in Kafka, delete that topic, and `clickstream recover` makes it again from the copies."
            ) from None

    def key_in(self, settings: Settings) -> str | None:
        """None if it is lost, or the setting is another."""
        key = self.key or own_key(settings)
        return key if key and key_id(key) == self.key_id else None


def own_key(settings: Settings) -> str | None:
    return settings.erasure_key.get_secret_value() if settings.erasure_key else None


def hasher(key: str) -> Callable[[str], str]:
    """Its hashes are stored, so the way that they are made can never change."""
    keyed = hashlib.blake2s(key=hashlib.sha256(key.encode()).digest(), digest_size=12)

    def digest(text: str) -> str:
        (state := keyed.copy()).update(text.encode(errors="replace"))
        return state.hexdigest()

    return digest


def key_id(key: str) -> str:
    return hasher(key)("")
