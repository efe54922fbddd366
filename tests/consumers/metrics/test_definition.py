from clickstream.analytics import sql
from clickstream.common import Settings
from clickstream.consumers.metrics.definition import Definition
from support.archive import write_archive
from support.traffic import NOON

# As the first release stored it.
FIRST = """{"timezone": "UTC", "session_gap": "30m", "count_bots": false, "currency": "USD", "exclude": [],
    "ignored_referrers": [], "enrichment": 1, "code": null}"""


def test_numbers_of_an_older_release_ask_for_a_replay():
    older = Definition.model_validate_json(FIRST)
    due = (
        "An older release began these numbers. "
        "`clickstream replay` is due, to correct history's sessions, channels, pages and devices."
    )
    assert older.mismatch(Settings()) == due
    assert older.mismatch(Settings(currency="EUR")) == (
        f"{due} These numbers follow other settings: currency = USD. "
        "Use the same, or run `clickstream replay` to apply yours."
    )
    assert "sessions" not in older.model_copy(update={"code": "an aggregate"}).mismatch(Settings())


def test_numbers_of_a_newer_release_ask_for_an_upgrade():
    current = Definition.of(Settings())
    assert current.mismatch(Settings()) is None
    newer = current.model_copy(update={"enrichment": current.enrichment + 1})
    assert newer.mismatch(Settings()) == "A newer release began these numbers. Upgrade clickstream."


def test_other_channels_are_other_numbers_and_outdate_the_archive(offline):
    write_archive(offline, [{"event_id": "e", "user_id": "u", "timestamp": NOON, "referrer": "https://forum.example"}])
    changed = offline.replace(channels={"forum.example": "Organic Social"})
    assert "other settings: channels = {}" in Definition.of(offline).mismatch(changed)
    assert sql(offline, "SELECT channel FROM events") == [{"channel": "Referral"}]
    assert sql(changed, "SELECT channel FROM events") == [{"channel": "Organic Social"}]
