"""`ClickProducer`."""

from .values import Section


class ProducerSettings(Section):
    enabled: bool = True
    """false makes ClickProducer check events and send nothing."""
