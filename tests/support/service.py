"""What a service does with the client alone. It sends the events a to e, and imports nothing of the tests."""

import asyncio
import sys

import sqlalchemy as sa
from sqlalchemy.orm import Session

from clickstream.common import load_settings
from clickstream.producers import ClickProducer, DeliveryError, outbox
from clickstream.schemas import ClickEvent, decode
from clickstream.schemas.registry.client import open_registry


def click(name):
    return ClickEvent(event_id=name, user_id="zoë", revenue="19.99", properties={"sku": "teapot"})


async def main():
    async with ClickProducer() as producer:
        assert (await producer.send(click("a"))).offset == 0
        async with producer.transaction():
            receipts = [producer.send(click(name)) for name in "bc"]
        assert [receipt.result(0).offset for receipt in receipts] == [1, 2]


asyncio.run(main())

try:
    with ClickProducer(topic="missing", client={"topic.metadata.propagation.max.ms": 100}) as producer:
        producer.send(click("lost"))
except DeliveryError as error:
    assert "no topic 'missing'" in str(error), error
else:
    sys.exit("A missing topic raised nothing.")

engine = sa.create_engine("sqlite:///shop.db")
with engine.begin() as connection:
    outbox.create_tables(connection)
    outbox.add(connection, click("d"))
with Session(engine) as session, session.begin():
    outbox.add(session, click("e"))
    assert outbox.waiting(session.connection()) == 2
    value = session.scalar(sa.select(outbox.table.c.value))

settings = load_settings()
if registry := open_registry(settings):
    assert decode(registry.header(settings.topic.name) + value[10:], registry=registry).event_id == "d"
