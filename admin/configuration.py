"""The settings as people see them: a commented file to start from, and each value with its source."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..common.errors import ClickstreamError
from ..common.settings import Settings, load_settings
from ..common.settings.sources import DEFAULT_FILE, flatten, read_environment, read_file

_EXAMPLES = {
    "exclude": '[{ version = "2.4.1", from = "2026-01-31T09:00", to = "2026-01-31T11:00" }]',
    "topics": '[{ name = "orders", partitions = 6, retention = "30d" }]',
    "bridges": '[{ topic = "app-events", map = { userId = "uid", url = "ctx.page" } }]',
    "ignored_referrers": '["pay.example"]',
    "group_prefix": '"website-clicks"',
    "visitor_key": '"a long random text"',
    "erasure_key": '"another long random text"',
    "tracking_plan.path": '"tracking-plan"',
    "kafka.bootstrap_servers": '"kafka-1:9092,kafka-2:9092"',
    "kafka.client": '{ "security.protocol" = "SASL_SSL", "sasl.mechanism" = "SCRAM-SHA-512" }',
    "topic.dead_letters": '"website-clicks.dlq"',
    "store.url": '"postgresql://clickstream@db.example/clickstream"',
    "archive.url": '"s3://clicks/archive"',
    "archive.storage": '{ aws_region = "eu-west-1" }',
    "archive.expire_after": '"730d"',
    "dashboard.password": '"a long random text"',
    "dashboard.allowed_hosts": '["stats.shop.example"]',
    "dashboard.collector_url": '"https://clicks.shop.example"',
    "collector.metrics_port": "9100",
    "collector.sources": '[{ key = "a random text", site = "shop", origins = ["https://shop.example"], rate = 5000 }]',
    "collector.deny": '["email", "token"]',
    "collector.trusted_proxies": '["10.0.0.0/8"]',
    "collector.country_header": '"CF-IPCountry"',
    "collector.geoip_file": '"GeoLite2-Country.mmdb"',
    "outbox.url": '"postgresql://shop@db.example/shop"',
    "schema_registry.url": '"https://registry.example"',
}
_SECRET_PROPERTY = re.compile(
    r"password|passphrase|secret|token|credential|access_key|jaas|key\.pem|oauthbearer\.(config|ext)"
)
_MASK = "**********"


def settings_template() -> str:
    """Every setting, commented out, with its default or an example."""
    lines = ["# clickstream's settings. The environment overrides them, as in CLICKSTREAM_TOPIC__NAME."]

    def add(model: BaseModel, prefix: str) -> None:
        defaults = model.model_dump(mode="json")
        for name, field in type(model).model_fields.items():
            if isinstance(section := getattr(model, name), BaseModel):
                lines.extend(["", f"[{name}]"])
                add(section, f"{name}.")
            elif defaults[name] is not None or prefix + name in _EXAMPLES:
                value = _EXAMPLES.get(prefix + name, json.dumps(defaults[name]))
                lines.extend(["", f"## {field.description}", f"# {name} = {value}"])

    add(Settings(), "")
    return "\n".join(lines) + "\n"


def write_template(path: Path | None) -> Path:
    path = path or DEFAULT_FILE
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(settings_template())
    except FileExistsError:
        raise ClickstreamError(f"{path} exists already, and was left as it is.") from None
    return path


def explain_settings(file: Path | None) -> list[dict[str, Any]]:
    def keys(values: dict[str, Any]) -> set[str]:
        return {key.replace("_", ".") for key, _ in flatten(values)}

    sources = {"environment": keys(read_environment()), str(file or DEFAULT_FILE): keys(read_file(file))}
    return [
        row | {"source": next((s for s, given in sources.items() if row["key"].replace("_", ".") in given), "default")}
        for row in shown_settings(load_settings(file))
    ]


def shown_settings(settings: Settings) -> Iterator[dict[str, Any]]:
    return ({"key": key, "value": value} for key, value in _masked(settings.model_dump(mode="json")))


def _masked(values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in flatten(values):
        if key.startswith(("kafka.client.", "archive.storage.")) and _SECRET_PROPERTY.search(key.lower()):
            value = _MASK
        elif key == "collector.sources":
            value = [source | {"key": _MASK} for source in value]
        elif key == "bridges":
            value = [{name: given for name, given in _masked(bridge) if given is not None} for bridge in value]
        elif isinstance(value, str):
            value = re.sub(r"(?<=://).*@", f"{_MASK}@", value)
        yield key, value
