import pytest

from clickstream.admin.groups import describe_group
from clickstream.common import ClickstreamError
from clickstream.consumers.runtime.sources import Source
from clickstream.schemas import decode
from clickstream.schemas.wire.envelope import open_envelope
from support.forwarding import drain_names, make_topic, names_source
from support.pipeline import read_topic, send_raw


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
