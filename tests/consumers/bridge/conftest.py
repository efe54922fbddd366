import pytest

from support.bridging import make_topic


@pytest.fixture
def topic(settings):
    """Somebody else's, with another number of partitions than the pipeline's, and a dot in its name."""
    return make_topic(settings, f"{settings.topic.name}.theirs")
