import threading

import pytest

from clickstream.admin.groups import delete_group, describe_group, list_groups, set_paused
from clickstream.admin.offsets import Target, execute_reset, plan_reset
from clickstream.admin.recover import recover
from clickstream.admin.recover.job import Job
from clickstream.common import ClickstreamError
from clickstream.consumers.runtime.marks import changed_beneath
from clickstream.consumers.runtime.sources import Source
from clickstream.consumers.store import Store
from clickstream.consumers.store.groups import begin_group
from clickstream.schemas import decode
from clickstream.schemas.wire.envelope import open_envelope
from support.forwarding import drain_names, make_topic, names_source
from support.pipeline import cli, cli_json, drain, drain_archive, read_topic, send_raw


def users_in(settings):
    return sorted(decode(record.value()).user_id for record in read_topic(settings))


def test_a_group_reads_another_topic_in_its_own_way(settings):
    other = make_topic(settings, source := names_source(settings))
    send_raw(other, [b"ann", b"", b"bob"])
    drain_names(settings, source)
    send_raw(other, [b"cy"])

    group = describe_group(settings, "names")
    assert (group["lag"], {row["topic"] for row in group["partitions"]}) == (1, {source.topic})
    drain_names(settings, source)
    assert users_in(settings) == ["ann", "bob", "cy"]
    (letter,) = map(open_envelope, read_topic(settings, settings.dead_letter_topic))
    assert (letter.topic, letter.group, letter.offset) == (source.topic, settings.group("names"), 1)

    with pytest.raises(ClickstreamError, match=f"has its offsets in {source.topic}, so it cannot read the pipeline's"):
        drain_names(settings, Source())


def test_a_topic_of_another_cluster_is_never_looked_for_in_ours(offline):
    with pytest.raises(ClickstreamError, match=r"reads orders at other:9092(.|\n)*\[\[bridges\]\]"):
        Source("orders", "other:9092").settings(offline)


def test_its_offsets_move_in_its_own_topic_which_can_be_made_again(settings):
    other = make_topic(settings, source := names_source(settings))
    send_raw(other, [b"ann", b"bob"])
    drain_names(settings, source)
    drain(settings)
    assert recover(Job(settings))["damage"] == []
    plan = plan_reset(settings, "names", Target(shift_by=-1))
    assert (plan.replay, {step.topic for step in plan.steps}) == (False, {source.topic})
    execute_reset(settings, plan, threading.Event())
    drain_names(settings, source)
    assert users_in(settings) == ["ann", "bob", "bob"]

    send_raw(make_topic(settings, source), [b"cy"])
    with pytest.raises(ClickstreamError, match=r"was deleted and made again(.|\n)*recover"):
        drain_names(settings, source)
    failed = [
        check["detail"] for check in cli_json(settings, "doctor", status=1)["checks"] if check["status"] == "failed"
    ]
    assert any(detail.startswith(f"{settings.group('names')}: {source.topic} is not") for detail in failed)
    (damage,) = recover(Job(settings), execute=True)["damage"]
    assert damage["mended"] and "metrics" not in damage["plan"]
    drain_names(settings, source)
    assert [decode(each.value()).event_id[:2] for each in read_topic(settings) if each.key() == b"cy"] == ["1-"]

    drain_archive(settings)  # A new group of the pipeline's topic does not take that epoch.
    assert recover(Job(settings))["damage"] == []
    assert cli_json(settings, "sql", "SELECT count(*) AS n FROM events") == [{"n": 3}]


def test_a_group_whose_cluster_is_not_in_the_settings_hides_no_other_and_can_be_retired(settings):
    drain(settings)
    with Store(settings) as store, store.transaction() as connection:
        begin_group(connection, settings.group("names"), "bridge", "{}", Source(settings.topic.name, "127.0.0.1:1"))
    lags = {group["group"]: group["lag"] for group in list_groups(settings) if settings.owns(group["group"])}
    assert lags == {settings.group("metrics"): 0, settings.group("names"): None}
    assert "[[bridges]]" in cli(settings, "groups", "list").stdout
    set_paused(settings, "names", True)
    delete_group(settings, "names", lambda loss: True)
    assert recover(Job(settings))["ok"]


def test_in_a_topic_that_may_be_compacted_only_a_newer_leader_shows_a_lost_tail():
    older, read, newer = (leader << 43 | sent for leader, sent in [(2, 50), (2, 60), (3, 70)])
    marks = {0: 5, 1: 5}, {0: read, 1: read}, {0: older, 1: newer}, {0: range(9), 1: range(9)}
    assert (changed_beneath(*marks), changed_beneath(*marks, exact=False)) == ([0, 1], [1])
