"""What each name in a filter or a breakdown stands for, as SQL over the event `e`."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from ...common.errors import WrongChoice, suggest
from ...common.times import DAY
from ...consumers.tables import columns, views
from ...consumers.tables.people import first_sessions, last_traits, merged_traits
from ...schemas.dimensions import DIMENSIONS, TABLE
from ...schemas.values import NONE
from .products import NAME as PRODUCT
from .scope import Needs, Scope

LAST_TOUCH_DAYS = 30
OPEN_ENDED = ("properties", "traits")
"""Each is followed by a dot and any key."""

_FIELDS = ("site", "origin", "version", "title", "currency")
_OF_ENTRY = [row for row in TABLE if row.of in ("start", "entry")]
LABELS = {row.name: row.label for row in TABLE} | {name: name.capitalize() for name in (*_FIELDS, "visitor", PRODUCT)}
LABELS |= {
    f"{touch}.{row.name}": f"{touch.capitalize()} touch: {row.label}"
    for touch in ("first", "last")
    for row in _OF_ENTRY
}
NAMES = tuple(dict.fromkeys([*DIMENSIONS, *LABELS]))

_SPELLINGS = {spelling.lower(): name for name, label in LABELS.items() for spelling in (label, name)}


class Lookup(NamedTuple):
    """A table that is joined to the events. `query` gives `found`, and the columns that `on` tests as `{0}`."""

    query: Callable[[Scope], str]
    on: str
    missing: str = NONE


class Column(NamedTuple):
    name: str
    of: Literal["event", "session", "person"]
    """What has one value of it."""
    needs: Needs
    value: str | Lookup

    @property
    def plain_name(self) -> str:
        """Without `first.` or `last.`."""
        return self.name.partition(".")[2] if self.name.startswith(("first.", "last.")) else self.name


def column_of(typed: str, bind: Callable[[str], str]) -> Column:
    """By its name or its label, in any case. `bind` gives SQL for a text. A product's value is the event's lines."""
    name = _SPELLINGS.get(typed.lower(), typed)
    group, _, key = name.partition(".")
    if key and group == "properties":
        return Column(name, "event", "events", _inside("e.properties", key, bind))
    if key and group == "traits":
        value = _inside("traits", key, bind)
        return Column(name, "person", "people", Lookup(lambda scope: _traits(scope, value), _OF_PERSON))
    if name not in LABELS:
        listed = ", ".join(name for name in NAMES if "." not in name)
        raise WrongChoice(
            f"{name!r} is not a dimension.{suggest(name, NAMES)}\n"
            f"Choose from: {listed}, first.channel, last.channel and the like, traits.NAME, properties.NAME."
        )
    if group == "first":
        return Column(name, "person", "people", Lookup(lambda scope: _firsts(scope, key), _OF_PERSON))
    if group == "last":
        on = f"{_OF_PERSON} AND e.timestamp >= {{0}}.since AND e.timestamp < {{0}}.until"
        lookup = Lookup(lambda scope: _touches(scope, key), on, "Direct" if key == "channel" else NONE)
        return Column(name, "session", "people", lookup)
    if name == "visitor":
        on = f"{_OF_PERSON} AND e.session_started_at > {{0}}.first_visit"
        return Column(name, "session", "people", Lookup(_first_visits, on, "new"))
    if name == PRODUCT:
        return Column(name, "event", "events", "e.products")
    if not (dimension := DIMENSIONS.get(name)):
        return Column(name, "event", "events", views.label(f"e.{name}"))
    if dimension.of == "event":
        return Column(name, "event", "events", views.value_of(dimension, "e."))
    if f"session_{name}" in columns.OF_SESSION:
        return Column(name, "session", "sessions", f"e.session_{name}")
    query = f'SELECT session_id AS owner, "{name}" AS found FROM '
    return Column(name, "session", "sessions", Lookup(lambda scope: query + scope.sessions(), _OF_SESSION))


def traits_of(events: str) -> str:
    """A relation with `person_key` and `traits`, a JSON object, for each person whom these events identify."""
    return f"({merged_traits(f'({last_traits(events)})')})"


_OF_PERSON, _OF_SESSION = "{0}.owner = e.person_key", "{0}.owner = e.session_id"


def _inside(document: str, key: str, bind: Callable[[str], str]) -> str:
    """A dot in the key is part of it, or else leads into an object."""
    pointer = "/" + key.replace("~", "~0").replace("/", "~1")
    paths = dict.fromkeys([pointer, pointer.replace(".", "/")])
    found = ", ".join(f"try(json_extract_string({document}, {bind(path)}))" for path in paths)
    return f"coalesce(nullif(coalesce({found}), ''), '{NONE}')"


def _traits(scope: Scope, value: str) -> str:
    return f"SELECT person_key AS owner, {value} AS found FROM {traits_of(scope.ever.counted)}"


def _firsts(scope: Scope, name: str) -> str:
    firsts = first_sessions(scope.ever.sessions(), [name])
    return f'SELECT person_key AS owner, "{name}" AS found FROM ({firsts})'


def _first_visits(scope: Scope) -> str:
    """Somebody whom a server has only identified is still new when they come."""
    return f"""SELECT person_key AS owner, 'returning' AS found, min(session_started_at) AS first_visit
        FROM {scope.ever.counted} WHERE {views.IS_INTERACTION} GROUP BY person_key"""


def _touches(scope: Scope, name: str) -> str:
    """Each session that was not Direct holds until the person's next such, and for 30 days at most."""
    reach, start = LAST_TOUCH_DAYS * DAY, scope.span.start
    near = scope.during(scope.span._replace(start=start and start - reach))
    return f"""
        SELECT person_key AS owner, "{name}" AS found, started_at AS since, least(
            lead(started_at) OVER (PARTITION BY person_key ORDER BY started_at, partition, session_id),
            make_timestamptz(epoch_us(started_at) + {(reach + 1) * 1000})
        ) AS until
        FROM {near.sessions()} WHERE page_views > 0 AND channel <> 'Direct'
        QUALIFY {views.during("until", start, None)}"""
