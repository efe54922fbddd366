"""A shop in one file of FastAPI. A page view does not wait for Kafka, and adding to the cart does."""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request, Response

from clickstream.producers import ClickProducer, DeliveryError
from clickstream.schemas import ClickEvent

log = logging.getLogger(__name__)

CENTS = {"teapot": 1999}


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # At shutdown this waits for Kafka, without blocking the loop.
    async with ClickProducer(source="store", shutdown_timeout="10s") as app.state.producer:
        yield


app = FastAPI(lifespan=lifespan)


async def get_producer(request: Request) -> ClickProducer:
    return request.app.state.producer


async def get_visitor(request: Request, response: Response) -> str:
    visitor = request.cookies.get("visitor") or uuid.uuid4().hex
    response.set_cookie("visitor", visitor, samesite="lax")
    return visitor


Producer = Annotated[ClickProducer, Depends(get_producer)]
Visitor = Annotated[str, Depends(get_visitor)]


@app.get("/products/{name}")
async def product(name: str, request: Request, producer: Producer, visitor: Visitor) -> dict[str, str | int]:
    if name not in CENTS:
        raise HTTPException(404)
    try:
        producer.send(
            ClickEvent(
                anonymous_id=visitor,
                url=str(request.url),
                referrer=request.headers.get("referer"),
                user_agent=request.headers.get("user-agent"),
            )
        )
    except (DeliveryError, ValueError):  # Neither a full queue nor an odd cookie should cost the page.
        log.exception("A page view was not sent")
    return {"name": name, "cents": CENTS[name]}


@app.post("/cart/{name}", status_code=201)
async def add_to_cart(name: str, producer: Producer, visitor: Visitor) -> dict[str, str]:
    if name not in CENTS:
        raise HTTPException(404)
    try:
        event = ClickEvent(event_type="cart.add", anonymous_id=visitor, properties={"product": name})
    except ValueError:
        raise HTTPException(400, "The cookie names no visitor.") from None
    try:
        async with asyncio.timeout(5):
            await producer.send(event)
    except (DeliveryError, TimeoutError):
        raise HTTPException(503, "The cart may not have been changed.") from None
    return {"added": name}
