"""Plans as `topic,partition,offset` lines, the form that Kafka's own tool reads and writes."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from ...common.errors import ClickstreamError
from ...common.kafka.groups import Place
from ...producers.importer.text_file import open_text

_MAX_BYTES = 16 << 20
_HEADER = ["topic", "partition", "offset"]


def plan_text(offsets: Mapping[Place, int]) -> str:
    return "".join(f"{topic},{partition},{offset}\n" for (topic, partition), offset in offsets.items())


def read_plan(path: Path, check: Callable[[str, int], None]) -> dict[Place, int]:
    """`check` raises for a partition that does not exist."""
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        raise ClickstreamError(f"{path} is not a file of at most {_MAX_BYTES >> 20} MiB.")
    offsets: dict[Place, int] = {}
    for number, line in open_text(path).lines():
        cells = [cell.strip().strip('"').strip() for cell in re.split("[,;\t]", line.strip().rstrip(",;"))]
        if not any(cells) or cells[0].startswith("#") or [cell.lower() for cell in cells] == _HEADER:
            continue
        try:
            if len(cells) != 3 or not all(re.fullmatch(r"[0-9]{1,19}", cell) for cell in cells[1:]):
                raise ClickstreamError(f"{line.strip()[:80]!r} is not TOPIC,PARTITION,OFFSET, as in clicks,0,1200.")
            topic, partition, offset = cells[0], int(cells[1]), int(cells[2])
            check(topic, partition)
            if offsets.setdefault((topic, partition), offset) != offset:
                raise ClickstreamError(f"An earlier line gives partition {partition} of {topic} another offset.")
        except ClickstreamError as error:
            raise type(error)(f"{path}, line {number}: {error}") from None
    return offsets
