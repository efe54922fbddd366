import pytest

from clickstream.analytics.personal.identity import find_people
from clickstream.common import ClickstreamError, Settings
from clickstream.consumers.erasure.filter import Erased
from clickstream.schemas.cookieless import PREFIX

OFFICE = f"{PREFIX}1"
SEEN = [
    *[("a", "phone", "phone"), ("a", "ann", "phone"), ("a", "ann", None)],
    *[("a", "kiosk", "kiosk"), ("a", "ann", "kiosk"), ("a", "bob", "kiosk")],
    *[("a", "old-cy", None), ("a", "cy", "old-cy")],  # An alias.
    *[("a", "visitor", "visitor")],
    *[("a", OFFICE, OFFICE), ("a", "eve", OFFICE)],
    *[("a", "42", "tablet"), ("b", "42", None), ("b", "dee", "tablet")],
]


def people(*given, site=None):
    def about(ids):
        return [seen for seen in SEEN if {*seen[1:]} & set(ids)]

    return find_people(given, site, about, Erased(Settings()), is_erasing=True)


@pytest.mark.parametrize(
    ("given", "theirs", "left"),
    [
        (["ann"], {"ann", "phone"}, {"kiosk"}),
        (["phone"], {"ann", "phone"}, {"kiosk"}),
        (["kiosk"], set(), {"kiosk"}),
        (["ann", "kiosk"], {"ann", "phone"}, {"kiosk"}),
        (["ann", "bob"], {"ann", "phone", "bob", "kiosk"}, set()),
        (["visitor"], {"visitor"}, set()),
        (["cy"], {"cy"}, {"old-cy"}),
        (["old-cy"], {"old-cy"}, {"old-cy"}),
        (["cy", "old-cy"], {"cy", "old-cy"}, set()),
        (["eve"], {"eve"}, {OFFICE}),
        ([OFFICE], {OFFICE}, {OFFICE}),
        (["nobody"], set(), set()),
    ],
)
def test_an_id_is_theirs_only_if_nobody_else_has_it(given, theirs, left):
    found = people(*given)
    assert ({name for _, name in found.ids}, {each.id for each in found.left}) == (theirs, left)


def test_an_id_on_several_sites_needs_a_site_and_is_not_named():
    with pytest.raises(ClickstreamError, match=r"1 of the ids \(number 2\) are on several sites.*: a, b.\n.*--site"):
        people("ann", "42")
    found = people("42", "dee", site="a")
    assert (found.ids, found.elsewhere, found.unknown) == ({("a", "42"), ("a", "tablet")}, {"42", "dee"}, {2: "dee"})
