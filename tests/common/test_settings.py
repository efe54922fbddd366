from datetime import timedelta
from functools import reduce
from pathlib import Path

import pytest
from pydantic import SecretStr

from clickstream.common.errors import ClickstreamError
from clickstream.common.settings import load_settings

# Each key, with its default, another value as it is typed, and what that means.
KEYS = {
    "data_dir": (Path(".clickstream"), "elsewhere", Path("elsewhere")),
    "timezone": ("UTC", "Asia/Kolkata", "Asia/Kolkata"),
    "session_gap": (timedelta(minutes=30), "2s", timedelta(seconds=2)),
    "count_bots": (False, True, True),
    "currency": ("USD", "eur", "EUR"),
    "group_prefix": (None, "team", "team"),
    "ignored_referrers": ((), "a.example, b.example", ("a.example", "b.example")),
    "shutdown_timeout": (timedelta(seconds=25), "1m", timedelta(minutes=1)),
    "kafka.bootstrap_servers": (None, "a.example:1,b.example:2", "a.example:1,b.example:2"),
    "topic.name": ("website-clicks", "clicks", "clicks"),
    "topic.dead_letters": (None, "dead", "dead"),
    "topic.manage": (True, False, False),
    "topic.epoch": (0, 1, 1),
    "topic.partitions": (12, 6, 6),
    "topic.replication_factor": (3, 5, 5),
    "topic.min_insync_replicas": (2, 1, 1),
    "topic.retention": (timedelta(days=7), "30d", timedelta(days=30)),
    "store.url": (None, "postgresql://db.example/clicks", SecretStr("postgresql://db.example/clicks")),
    "store.pool_size": (5, 2, 2),
    "store.connect_timeout": (timedelta(seconds=5), "1s", timedelta(seconds=1)),
    "store.statement_timeout": (timedelta(seconds=30), "1s", timedelta(seconds=1)),
    "archive.url": (None, "s3://bucket/clicks", "s3://bucket/clicks"),
    "archive.commit_every": (timedelta(minutes=1), "5s", timedelta(seconds=5)),
    "schema_registry.url": (None, "https://registry.example", SecretStr("https://registry.example")),
    "worker.host": ("127.0.0.1", "::1", "::1"),
    "worker.port": (0, 1234, 1234),
    "collector.host": ("127.0.0.1", "::1", "::1"),
    "collector.port": (8080, 1234, 1234),
    "dashboard.host": ("127.0.0.1", "::1", "::1"),
    "dashboard.port": (8081, 1234, 1234),
}


def load(text):
    Path("clickstream.toml").write_bytes(text.encode())
    return load_settings()


def refusal(text):
    with pytest.raises(ClickstreamError) as raised:
        load(text)
    return str(raised.value)


@pytest.mark.parametrize("key", KEYS)
def test_each_key_has_its_default_and_is_read_from_the_file_and_the_environment(key, monkeypatch):
    def value(settings):
        return reduce(getattr, key.split("."), settings)

    default, typed, meant = KEYS[key]
    text = str(typed).lower() if isinstance(typed, bool) else str(typed)
    assert value(load_settings()) == default
    assert value(load(f'{key} = "{text}"' if isinstance(typed, str) else f"{key} = {text}")) == meant
    monkeypatch.setenv(f"CLICKSTREAM_{key.upper().replace('.', '__')}", text)
    assert value(load("")) == meant


def test_exclude_rules_are_read_from_the_file_and_the_environment(monkeypatch):
    (rule,) = load('[[exclude]]\nsource = "test"\nfrom = 2026-01-01T00:00:00Z').exclude
    assert (rule.source, rule.start.isoformat()) == ("test", "2026-01-01T00:00:00+00:00")
    monkeypatch.setenv("CLICKSTREAM_EXCLUDE", '[{"site": "staging"}]')
    assert [rule.site for rule in load_settings().exclude] == ["staging"]


def test_groups_and_dead_letters_are_named_after_the_topic_unless_set():
    named, renamed = load('topic.name = "c"'), load('group_prefix = "team"\ntopic.dead_letters = "dead"')
    assert (named.group("metrics"), named.dead_letter_topic) == ("c.metrics", "c.dlq")
    assert (renamed.group("metrics"), renamed.dead_letter_topic) == ("team.metrics", "dead")


def test_the_environment_overrides_the_file_key_by_key(monkeypatch):
    monkeypatch.setenv("CLICKSTREAM_TOPIC__NAME", "environment")
    monkeypatch.setenv("CLICKSTREAM_KAFKA__CLIENT__SASL_PASSWORD", "[new")
    settings = load(
        '[topic]\nname = "file"\npartitions = 3\n[kafka.client]\nsasl.username = "u"\n"sasl.password" = "old"'
    )
    assert (settings.topic.name, settings.topic.partitions) == ("environment", 3)
    assert settings.kafka.client == {"sasl.username": "u", "sasl.password": "[new"}


@pytest.mark.parametrize("password", ["[x7}", "{}"])
def test_a_secret_that_starts_with_a_bracket_is_text(monkeypatch, password):
    for name in ("DASHBOARD__PASSWORD", "VISITOR_KEY", "ERASURE_KEY"):
        monkeypatch.setenv(f"CLICKSTREAM_{name}", password)
    settings = load_settings()
    secrets = settings.dashboard.password, settings.visitor_key, settings.erasure_key
    assert [secret.get_secret_value() for secret in secrets] == [password] * 3


def test_kubernetes_service_variables_are_no_settings(monkeypatch):
    for name in ("PORT", "SERVICE_HOST", "COLLECTOR_PORT_8080_TCP_ADDR"):
        monkeypatch.setenv(f"CLICKSTREAM_{name}", "x")
    assert load_settings().collector.port == 8080


def test_a_file_may_have_a_bom_and_crlf():
    settings = load('\ufeffcurrency = "EUR"\r\n\r\n[topic]\r\nname = "clicks"\r\n')
    assert (settings.currency, settings.topic.name) == ("EUR", "clicks")


def test_a_named_file_replaces_the_usual_one_and_must_exist():
    load('currency = "EUR"')
    with pytest.raises(ClickstreamError, match=r"other\.toml: No such file"):
        load_settings("other.toml")
    Path("other.toml").write_text("count_bots = true")
    assert (load_settings("other.toml").count_bots, load_settings("other.toml").currency) == (True, "USD")


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("time_zone", "timezone"),
        ("topic.partition", "topic.partitions"),
        ("bootstrap_servers", "kafka.bootstrap_servers"),
    ],
)
def test_an_unknown_key_suggests_the_nearest(wrong, right, monkeypatch):
    expected = f"Unknown setting '{wrong}'. Did you mean '{right}'?"
    assert expected in refusal(f"{wrong} = 1")
    monkeypatch.setenv(f"CLICKSTREAM_{wrong.upper().replace('.', '__')}", "1")
    assert expected in refusal("")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('timezone = "Europe/Berln"', "Did you mean 'Europe/Berlin'?"),
        ("session_gap = 30", "not a duration such as"),
        ('topic.name = "my clicks"', "letters, digits"),
        ("topic.replication_factor = 1", "no write could succeed"),
        ("[[exclude]]", "would exclude every event"),
        ("currency = EUR", "line 1"),
    ],
)
def test_a_wrong_value_is_refused_with_the_cause(text, cause):
    assert cause in refusal(text)


def test_all_mistakes_are_reported_at_once():
    said = refusal("worker.port = 70000\ntopic.partitions = 0")
    assert "worker.port" in said and "topic.partitions" in said


@pytest.mark.parametrize(
    "name",
    [
        "acks",
        "request.required.acks",
        "topic.acks",
        "enable.idempotence",
        "enable_idempotence",
        "message.timeout.ms",
        "delivery.timeout.ms",
        "retries",
        "partitioner",
        "enable.auto.commit",
        "auto.offset.reset",
        "isolation.level",
    ],
)
def test_client_properties_that_break_a_guarantee_are_refused(name):
    for key in (name, f'"{name}"'):
        assert f"{name.replace('_', '.')} cannot be set" in refusal(f"[kafka.client]\n{key} = 1")


SECRETS = """
visitor_key = "hunter2"
store.url = "postgresql://me:hunter2@db.example/clicks"
schema_registry.url = "https://me:hunter2@registry.example"
kafka.client.sasl.password = "hunter2"
"""


def test_secrets_are_never_printed():
    settings = load(SECRETS).replace(currency="EUR")
    assert settings.visitor_key.get_secret_value() == settings.kafka.client["sasl.password"] == "hunter2"
    assert "hunter2" not in f"{settings} {settings!r} {settings.kafka!r}"
    for mistake in ("kafka.client.acks = 1", 'store.ulr = "hunter2"', 'worker.port = "hunter2"', "key = hunter2"):
        assert "hunter2" not in refusal(SECRETS + mistake)
