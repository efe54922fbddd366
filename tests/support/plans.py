"""Tracking plans in the test's folder."""

import json
from pathlib import Path

PURCHASE = {
    "type": "object",
    "properties": {"price": {"type": "number"}},
    "required": ["price"],
    "additionalProperties": False,
}


def write_plan(files=None, folder="plan"):
    """Each file by its name less .json. Bytes are written as they are."""
    for name, schema in (files or {"purchase": PURCHASE}).items():
        (file := Path(folder, f"{name}.json")).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(schema if isinstance(schema, bytes) else json.dumps(schema).encode())
    return Path(folder).absolute()


def planned(settings, mode="warn", files=None):
    return settings.replace(tracking_plan={"path": write_plan(files), "mode": mode})
