"""Checking files against the plan, with no Kafka and no store."""

import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from ...common.errors import ClickstreamError
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...producers.importer import ImportOptions
from ...producers.importer.run import read_files
from ...producers.violations import Gate
from ...schemas.plan import open_plan
from ...schemas.plan.violations import Label

_EXAMPLES = 10


def check_files(
    settings: Settings, files: Sequence[str | Path], options: ImportOptions, progress: Progress = no_progress
) -> dict[str, Any]:
    """They are read as `import` reads them in `block` mode. A row that it would reject for any reason is `wrong`."""
    if not (plan := open_plan(settings)):
        raise ClickstreamError("There is no plan to check against.\nGive --plan FOLDER, or set tracking_plan.path.")
    gate, counts, examples = Gate(settings, plan), Counter[Label](), []
    with tempfile.TemporaryDirectory(prefix="clickstream-check-") as scratch:
        options = replace(options, dry_run=True, rejects=options.rejects or Path(scratch, "rejects.jsonl"))
        try:
            with read_files(settings, files, options, progress, gate) as (report, staging):
                right = staging.count
        except ClickstreamError as error:
            raise ClickstreamError(str(error).removeprefix("Nothing was imported. ")) from None
        if report.rejects_file:
            with report.rejects_file.open(encoding="utf-8") as lines:
                rejected = map(json.loads, islice(lines, _EXAMPLES))
                examples = [{name: row[name] for name in ("file", "line", "reason")} for row in rejected]
    for (_, _, label), events in gate.held.items():
        counts[label] += events
    if not right and not report.rejected:
        raise ClickstreamError(f"There is no event to check, in {report.read:,} row(s).")
    return {
        "ok": not report.rejected,
        "events": right + report.rejected,
        "wrong": report.rejected,
        "violations": [label._asdict() | {"events": events} for label, events in counts.most_common()],
        "examples": examples,
    }
