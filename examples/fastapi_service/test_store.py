"""The shop's unit tests. They need no Kafka."""

from collections.abc import Iterator

import pytest
from fastapi.testclient import TestClient
from store import app, get_producer

from clickstream.producers import QueueFull
from clickstream.producers.testing import FakeProducer

client = TestClient(app, cookies={"visitor": "ann"})


@pytest.fixture
def producer() -> Iterator[FakeProducer]:
    fake = FakeProducer()
    app.dependency_overrides[get_producer] = lambda: fake
    yield fake
    app.dependency_overrides.clear()


def test_a_visit_sends_its_events(producer: FakeProducer) -> None:
    client.get("/products/teapot")
    client.get("/products/kettle")
    client.post("/cart/teapot")
    view, added = producer.events
    assert (view.event_type, view.user_id, view.url) == ("page_view", "ann", "http://testserver/products/teapot")
    assert (added.event_type, added.properties) == ("cart.add", {"product": "teapot"})


def test_a_full_queue_does_not_cost_the_page(producer: FakeProducer) -> None:
    with producer.failing(QueueFull):
        assert client.get("/products/teapot").status_code == 200
    assert producer.events == []


def test_the_cart_says_when_its_event_is_not_stored(producer: FakeProducer) -> None:
    with producer.failing():
        assert client.post("/cart/teapot").status_code == 503
