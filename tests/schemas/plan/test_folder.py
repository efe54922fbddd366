import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from clickstream.common import ClickstreamError, Settings
from clickstream.schemas.plan.checking import Plan
from support.plans import PURCHASE, write_plan


def test_references_lead_to_the_plans_own_files():
    files = {
        "shared/a price": {"$defs": {"price": {"type": "number"}}},
        "shared/item": {"properties": {"price": {"$ref": "a%20price.json#/$defs/price"}}},
        "purchase": {"$ref": "shared/item.json"},
        "refund": {"$id": "https://plan.invalid/refund", "$ref": "base"},
        "shared/base": {"$id": "https://plan.invalid/base", "properties": {"price": {"type": "number"}}},
        "cart_add": {"x-event-type": "cart/add", "$ref": "purchase.json"},
        "cafe\u0301": json.dumps(PURCHASE).encode("utf-8-sig"),
        "._purchase": b"\0",
    }
    plan = Plan(write_plan(files))
    for event_type in ("purchase", "refund", "cart/add", "caf\u00e9"):
        assert plan.problems(event_type, '{"price":"1"}', None, None) == ("price: must be a number",)
    assert not {"item", "cart_add"} & plan.types


def test_no_reference_reaches_the_network_or_a_file_outside(tmp_path):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

    (outside := tmp_path / "outside.json").write_text("{}")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        build_opener(ProxyHandler({})).open(f"{url}/works").close()
        for schema in (
            *({"$ref": place} for place in (f"{url}/a.json", "../outside.json", outside.as_uri(), str(outside))),
            {"$id": f"{url}/purchase.json", "properties": {"a": {"$ref": "a.json"}}},
            {"$dynamicRef": f"{url}/a.json#a"},
            {"$schema": f"{url}/meta.json"},
        ):
            with pytest.raises(ClickstreamError, match=r"plan/purchase\.json is not a valid JSON Schema"):
                Plan(write_plan({"purchase": schema}))
        server.shutdown()
    assert asked == ["/works"]
    (write_plan() / "link.json").symlink_to(outside)
    with pytest.raises(ClickstreamError, match=r"link\.json is a link that leads out"):
        Plan(Path("plan"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"type": "object",}', "is not JSON in UTF-8: .* line 1"),
        (b"", "is not JSON"),
        (b'{"title": "caf\xe9"}', "is not JSON in UTF-8"),
        ([], "is not a JSON Schema"),
        ({"properties": {"price": {"type": "float"}}}, "is not a valid JSON Schema at properties/price/type"),
        ({"price": "number"}, "has 'price', which checks nothing. Put it in 'properties'"),
        ({"type": "object", "price": {"type": "number"}}, "has 'price', which checks nothing"),
        ({"properties": {}, "require": ["price"]}, "has 'require', which checks nothing. Write 'required'"),
        ({"properties": {"a": {"anyOf": [{"items": {"min_length": 1}}]}}}, "has 'min_length', .* Write 'minLength'"),
        ({"pattern": "("}, "is not a valid JSON Schema"),
        ({"patternProperties": {"(?=a)": {}}}, "is not a valid JSON Schema"),
        ({"$ref": "#/$defs/lost"}, "is not a valid JSON Schema.*lost"),
        ({"x-event-type": "purchase"}, "is for the event type 'purchase', and so is purchase.json"),
        pytest.param(b'{"not":' * 50_000 + b"{}" + b"}" * 50_000, "is nested more than 64 deep", id="deep"),
        pytest.param(b" " * (1 << 20) + b"{}", "is not a file of at most 1 MiB", id="large"),
    ],
)
def test_a_broken_file_is_named_with_the_cause(content, cause):
    with pytest.raises(ClickstreamError, match=rf"plan/refund\.json {cause}") as raised:
        Plan(write_plan({"purchase": PURCHASE, "refund": content}))
    assert len(str(raised.value).splitlines()) == 2


def test_notes_and_data_in_a_schema_are_no_misspelt_keywords():
    notes = {"owner": "growth", "note": "", "x-require": 1, "examples": [{"require": 1}], "discriminator": {}}
    schema = notes | {"properties": {"require": {"const": {"item": 1}, "example": 1}}}
    plan = Plan(write_plan({"order": schema, "free": {"description": "Anything.", "x-owner": "growth"}}))
    assert plan.problems("order", '{"require": {"item": 1}}', None, None) == plan.problems("free", "", None, None) == ()


def test_a_missing_or_empty_folder_is_no_plan():
    with pytest.raises(ClickstreamError, match="nowhere: No such file"):
        Plan(Path("nowhere"))
    with pytest.raises(ClickstreamError, match="has no file such as"):
        Plan(Path())
    with pytest.raises(ClickstreamError, match="block needs a path"):
        Settings().replace(tracking_plan={"mode": "block"})
