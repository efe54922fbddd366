"""Which ids are a person's. An anonymous id is theirs only if nobody else has signed in with it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...common.errors import ClickstreamError
from ...consumers.erasure.filter import Erased
from ...schemas import cookieless

Seen = tuple[str, str, str | None]
"""The site, `userId` and `anonymousId` of some event."""

_NAMED = 10


class Person(NamedTuple):
    site: str
    user_id: str
    anonymous_ids: list[str]


class Left(NamedTuple):
    site: str
    id: str
    reason: str


@dataclass
class People:
    found: list[Person] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)
    unknown: dict[int, str] = field(default_factory=dict)
    """The given ids that no event has, by their number from 1."""
    elsewhere: set[str] = field(default_factory=set)
    """Those of their ids, and of the unknown ones, that have events on another site."""

    @property
    def ids(self) -> set[tuple[str, str]]:
        return {(site, each) for site, user, anonymous in self.found for each in (user, *anonymous)}


class _Links:
    def __init__(self, about: Callable[[Collection[str]], Iterable[Seen]]) -> None:
        self._about, self._asked = about, set[str]()
        self.sites = defaultdict[str, set[str]](set)
        self.browsers = defaultdict[tuple[str, str], set[str | None]](set)
        """The `anonymousId`s of an id's own events."""
        self.users = defaultdict[tuple[str, str], set[str]](set)
        """Who has signed in with an id."""

    def learn(self, ids: Iterable[str]) -> None:
        self._asked |= (new := set(ids) - self._asked)
        for site, user, anonymous in self._about(new) if new else ():
            self.sites[user].add(site)
            self.browsers[site, user].add(anonymous)
            if anonymous not in (None, user):
                self.sites[anonymous].add(site)
                self.users[site, anonymous].add(user)

    def anonymous_ids(self, site: str, user: str) -> list[str]:
        return sorted(each for each in self.browsers[site, user] if each and each != user)

    def is_user(self, site: str, name: str) -> bool:
        """As in queries, a user whom an alias names as its anonymous id stays a person of their own."""
        own = self.browsers[site, name]
        return bool(own) and (name not in own or bool(self.anonymous_ids(site, name)))


def find_people(
    given: Sequence[str],
    site: str | None,
    about: Callable[[Collection[str]], Iterable[Seen]],
    erased: Erased,
    *,
    is_erasing: bool,
) -> People:
    """`about` gives all that has one of some ids. An id that only the given people share is theirs."""
    links, people = _Links(about), People()
    links.learn(given)
    if site is None:
        _check_sites(given, links)
    roots, shared = set[tuple[str, str]](), set[tuple[str, str]]()
    for number, name in enumerate(given, 1):
        if not (sites := links.sites[name] & {site} if site else links.sites[name]):
            people.unknown[number] = name
            continue
        users = links.users[(where := min(sites)), name]
        if not users or links.is_user(where, name) or name.startswith(cookieless.PREFIX):
            roots.add((where, name))
        elif len(users) == 1 and not erased.has(name, where, role="shared"):
            roots.add((where, min(users)))
        else:
            shared.add((where, name))
    links.learn(user for _, user in roots)
    links.learn(each for root in roots for each in links.anonymous_ids(*root))

    def why_left(where: str, name: str) -> str | None:
        if links.is_user(where, name):
            return "it is also a user's own id"
        if name.startswith(cookieless.PREFIX):
            return "it is made from an address and a browser, which strangers can share"
        if others := sum((where, user) not in roots for user in links.users[where, name]):
            return f"{others:,} other user(s) have signed in with it"
        if not is_erasing and erased.has(name, where, role="shared"):
            return "a user who has been erased had signed in with it"
        return None

    for where, user in sorted(roots):
        others = [each for each in links.anonymous_ids(where, user) if (where, each) not in roots]
        people.found.append(Person(where, user, [each for each in others if not why_left(where, each)]))
        shared.update((where, each) for each in others)
    people.left = [Left(*each, why) for each in sorted(shared) if (why := why_left(*each))]
    ids = people.ids
    people.left += [
        Left(where, user, "other users' events have it as their anonymous id, and those stay")
        for where, user in sorted(roots)
        if any((where, other) not in ids for other in links.users[where, user])
    ]
    people.elsewhere = {
        name
        for name in (*(name for _, name in ids), *people.unknown.values())
        if any(links.browsers[s, name] and (s, name) not in ids for s in links.sites[name])
    }
    return people


def numbered(numbers: Sequence[int]) -> str:
    """Ids are told by their places, so that a message names nobody."""
    more = f" and {len(numbers) - _NAMED:,} more" if numbers[_NAMED:] else ""
    return f"number {', '.join(map(str, numbers[:_NAMED]))}{more}"


def _check_sites(given: Sequence[str], links: _Links) -> None:
    if numbers := [number for number, name in enumerate(given, 1) if len(links.sites[name]) > 1]:
        sites = sorted({site for number in numbers for site in links.sites[given[number - 1]]})
        which = f"{len(numbers):,} of the ids ({numbered(numbers)}) are" if given[1:] else "The id is"
        raise ClickstreamError(
            f"{which} on several sites, and may be another person's on each: {', '.join(sites[:_NAMED])}.\n"
            "Choose one with --site."
        )
