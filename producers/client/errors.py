"""The ways in which an event can fail to be stored."""

from confluent_kafka import KafkaError

from ...common.errors import ClickstreamError, Unavailable
from ...common.kafka.properties import denial

GIVEN_UP = "The client gave up before Kafka answered. The event may still be stored."
_NO_TOPIC = {KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC}
_OUT_OF_STEP = {KafkaError._FATAL, KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER, KafkaError.UNKNOWN_PRODUCER_ID}
_TOO_LARGE = {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE}
_PURGED = {KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT}


class DeliveryError(ClickstreamError):
    """Kafka did not acknowledge an event. Sending the same event again is safe: it counts once."""

    is_passing = False
    """Whether the fault is temporary, so that sending again may work."""
    is_too_large = False
    """Whether the event was refused for its size."""


class DeliveryTimeout(DeliveryError, TimeoutError):
    """A deadline passed before Kafka answered. The event may still be stored."""

    is_passing = True


class QueueFull(DeliveryError):
    """Too many events are waiting for Kafka. This one was not sent."""


class BadEvent(DeliveryError, TypeError, ValueError):
    """What was given to send is no `ClickEvent`, or one that was changed after its checks."""


def cannot_connect(error: Exception) -> DeliveryError:
    """No client could be made, as when the settings name no Kafka."""
    return DeliveryError(
        str(error) if isinstance(error, ClickstreamError) else f"Kafka's client did not start: {error}."
    )


def passing(message: str) -> DeliveryError:
    failure = DeliveryError(message)
    failure.is_passing = True
    return failure


def client_failure(error: KafkaError) -> DeliveryError:
    """A fatal error, as when a broker has lost what it acknowledged. A new client gets past all but a denial."""
    return (DeliveryError if denial(error) else passing)(f"Kafka's client failed, and was replaced: {error.str()}.")


def as_outage(error: DeliveryError, topic: str) -> ClickstreamError:
    """For a worker, which waits out what passes and stops at the rest."""
    cause = "" if isinstance(error, DeliveryTimeout) else f" {error}"
    return Unavailable(f"Kafka does not acknowledge writes to {topic}.{cause}") if error.is_passing else error


def refusal(error: KafkaError, topic: str | None) -> DeliveryError:
    if error.code() in _NO_TOPIC:
        return DeliveryError(
            f"Kafka has no topic {topic!r}. `clickstream topics apply` creates it, if the settings name it "
            "under [topic] or [[topics]]."
        )
    if error.code() in _PURGED:
        return DeliveryTimeout(GIVEN_UP)
    failure = DeliveryError(denial(error, f"Write on topic {topic!r}") or f"Kafka refused the event: {error.str()}.")
    failure.is_passing, failure.is_too_large = error.code() in _OUT_OF_STEP, error.code() in _TOO_LARGE
    return failure
