"""What to say of a value, a key or a step that no event has."""

from ...common.errors import WrongChoice, suggest
from ...schemas.dimensions import countries
from .names import OPEN_ENDED, Column, traits_of
from .scope import Scope, choices

_CANDIDATES = 500
_SAMPLE = 200_000


def unknown_value(scope: Scope, column: Column, typed: str, values: str) -> str | None:
    """`values` is a relation with the column's `value`s."""
    nearest = "jaro_winkler_similarity(lower(value[:200]), lower(?[:200]))"
    query = f"SELECT value FROM (SELECT DISTINCT value FROM {values}) ORDER BY {nearest} DESC, 1 LIMIT {_CANDIDATES}"
    if not (known := [value for (value,) in scope.connection.execute(query, [typed]).fetchall()]):
        return None
    if column.plain_name == "country":
        if countries.code_of(typed) or countries.name_of(typed.upper()):
            return f"No event in this period has the {column.name} {typed!r}."
        known += filter(None, map(countries.name_of, list(known)))
    return f"No event in this period has the {column.name} {typed!r}.{suggest(typed, known)}"


def unknown_key(scope: Scope, column: Column, having: str) -> str | None:
    """For a property or a trait. `having` is a relation of the events that have it."""
    group, _, key = column.name.partition(".")
    if group not in OPEN_ENDED or scope.has(having) or not scope.has(scope.counted):
        return None
    known = [f"{group}.{name}" for name in keys(scope, group, "", _CANDIDATES) if name != key]
    return f"No event in this period has {column.name!r}.{suggest(column.name, known)}"


def keys(scope: Scope, group: str, search: str, limit: int) -> list[str]:
    """The properties or traits whose names contain the text, commonest first, in a sample of those that may."""
    source = traits_of(scope.ever.counted) if group == "traits" else scope.counted
    sample = f"SELECT {group} FROM {source} WHERE contains(lower({group}), lower($text)) LIMIT {_SAMPLE}"
    query = f"""SELECT key FROM (SELECT unnest(try(json_keys({group}))) AS key FROM ({sample}))
        WHERE contains(lower(key), lower($text)) GROUP BY key ORDER BY count(*) DESC, key LIMIT {limit}"""
    return [key for (key,) in scope.connection.execute(query, {"text": search}).fetchall()]


def check_step(scope: Scope, step: str, condition: str) -> None:
    """Raise if the archive has events, and none `e` that meets the condition."""
    if scope.has(f"all_records e WHERE {condition}") or not scope.has("all_records"):
        return
    is_page = step.startswith("/")
    source = "page FROM all_records WHERE event_type = 'page_view'" if is_page else "event_type FROM all_records"
    found = scope.connection.execute(f"SELECT {source} GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {_CANDIDATES}")
    problem = f"a view of the page {step!r}" if is_page else f"an event of the type {step!r} (a page starts with /)"
    raise WrongChoice(f"The archive has never seen {problem}.{choices(step, [value for (value,) in found.fetchall()])}")
