"""Other topics that feed the pipeline."""

from .values import KafkaName, Section


class BridgeSettings(Section):
    topic: KafkaName
