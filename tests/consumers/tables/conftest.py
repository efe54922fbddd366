import pytest

from support import oracle


@pytest.fixture
def offline(offline):
    return offline.replace(ignored_referrers=oracle.IGNORED_REFERRERS)
