"""Kafka's classes, parsed once and kept in the cache. That halves the CPU of each of the suite's dozens of starts."""

import os
import zlib
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from clickstream.admin.local import LocalKafka, toolchain


@cache
def shared_classes():
    """Java's environment. With another class path or another Java, it passes over the file and says nothing."""
    java = toolchain.java()
    build = zlib.crc32(f"{java} {java.stat().st_mtime}".encode())
    folder = toolchain.cached(f"kafka-{toolchain.KAFKA_VERSION}-classes-{build:x}", _record)
    return {"JAVA_TOOL_OPTIONS": f'-Xlog:cds*=off "-XX:SharedArchiveFile={folder}/classes"'}


def _record(folder):
    recording = mock.patch.dict(os.environ, JAVA_TOOL_OPTIONS=f'"-XX:ArchiveClassesAtExit={folder}/classes"')
    with recording, TemporaryDirectory() as data:
        kafka = LocalKafka(Path(data), throwaway=True)
        try:
            kafka.start()
            (broker := kafka.brokers[0].process()).terminate()
            broker.wait(180)
        finally:
            kafka.stop()
