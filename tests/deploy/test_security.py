import base64
import ipaddress
import json
import random
import re
import threading
import time
import tomllib
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from clickstream.admin import erase_users
from clickstream.admin.local import LocalKafka
from clickstream.admin.local.broker import is_free
from clickstream.admin.topics.changes import apply_topics
from clickstream.analytics import stats
from clickstream.common import ClickstreamError
from clickstream.common.kafka.cluster import Cluster
from clickstream.consumers.runtime.members import work_metrics
from clickstream.producers import ClickProducer
from clickstream.schemas import ClickEvent
from support import ROOT, wait_for
from support.pipeline import cli, cli_json, drain, read_topic, send_raw

pytestmark = pytest.mark.slow

PASSWORD = "correct-horse-battery"

# The least that each job needs, as (operation, resource). docs/deployment.md lists the same.
PRODUCER = [("Write", "events")]
WORKER = [("Read", "events"), ("Read", "group"), ("Write", "dead letters")]
APPLY = list(product(("Create", "Describe", "DescribeConfigs"), ("events", "dead letters")))
CHANGE = [("AlterConfigs", "events"), ("Alter", "events")]


def self_signed():
    """A key and a certificate for 127.0.0.1 that is its own authority, in PEM."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, uuid.uuid4().hex)])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), certificate.public_bytes(Encoding.PEM)


class SecuredKafka(LocalKafka):
    """Has a SASL_SSL listener, on which only ACLs allow anything. Its plaintext one is the operator's."""

    def __init__(self, folder):
        key, certificate = self_signed()
        (folder / "broker.pem").write_bytes(key + certificate)
        self.ca = folder / "ca.pem"
        self.ca.write_bytes(certificate)
        self.secured = f"127.0.0.1:{next(filter(is_free, random.sample(range(20_000, 32_000), 100)))}"
        modules = "org.apache.kafka.common.security"
        properties = {
            "listeners": f"SASL_SSL://{self.secured}",
            "advertised.listeners": f"SASL_SSL://{self.secured}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "broker.pem",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                f'{modules}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
            ),
            # Without this, a connection outlives the token that opened it.
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 3_600_000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        super().__init__(folder, throwaway=True, properties=properties)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    kafka = SecuredKafka(tmp_path_factory.mktemp("secured"))
    try:
        kafka.start()
        yield kafka
    finally:
        kafka.stop()


@pytest.fixture
def operator(broker, offline):
    """Settings that may do anything, for topics that do not exist yet."""
    return offline.replace(
        kafka={"bootstrap_servers": broker.bootstrap_servers},
        topic={"name": f"t{uuid.uuid4().hex}", "partitions": 2, "replication_factor": 1, "min_insync_replicas": 1},
        worker={"commit_every": "100ms"},
    )


def resource(settings, role):
    return {
        "events": ("topic", settings.topic.name),
        "dead letters": ("topic", settings.dead_letter_topic),
        "erasures": ("topic", f"{settings.topic.name}.erasures"),
        "group": ("group", settings.group("metrics")),
    }[role]


def new_user(operator, acls):
    """The name of a user with `PASSWORD` and these ACLs, once the broker knows of it."""
    user, cluster = f"u{uuid.uuid4().hex}", Cluster(operator, timeout=30)
    for operation, role in acls:
        kind, name = resource(operator, role)
        target = (ResourceType[kind.upper()], name, ResourcePatternType.LITERAL)
        allowed = AclOperation[operation.replace("Configs", "_configs").upper()]
        acl = AclBinding(*target, f"User:{user}", "*", allowed, AclPermissionType.ALLOW)
        cluster.admin.create_acls([acl])[acl].result(30)
    scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
    upsertion = UserScramCredentialUpsertion(user, scram, PASSWORD.encode())
    cluster.admin.alter_user_scram_credentials([upsertion])[user].result(30)
    # A broker applies changes in order, so once it has the last, it has the ACLs too.
    wait_for(lambda: not cluster.admin.describe_user_scram_credentials([user])[user].exception(30))
    return user


@pytest.fixture
def connect(broker, operator):
    def settings(client):
        tls = {"security.protocol": "SASL_SSL", "ssl.ca.location": str(broker.ca)}
        return operator.replace(kafka={"bootstrap_servers": broker.secured, "client": tls | client})

    return settings


@pytest.fixture
def allowed(operator, connect):
    """Gives the settings of a new SCRAM user with these ACLs."""
    scram = {"sasl.mechanism": "SCRAM-SHA-512", "sasl.password": PASSWORD}
    return lambda acls: connect(scram | {"sasl.username": new_user(operator, acls)})


def produce(settings):
    with ClickProducer(settings) as producer:
        producer.send(ClickEvent(user_id="user-1", url="https://shop.example/"))


def test_the_whole_job_runs_over_tls_and_scram_with_the_least_acls(operator, allowed):
    worker = allowed(WORKER)
    said = [cli(allowed(APPLY), "topics", "apply"), cli(allowed(PRODUCER), "simulate", "--count", 300)]
    send_raw(operator, [b"not an event"])
    said.append(cli(worker, "work", "metrics", "--drain"))
    totals = cli_json(worker, "stats")["totals"]
    assert totals["events"] + totals["duplicates"] + totals["bot_events"] == 300
    assert [record.value() for record in read_topic(operator, operator.dead_letter_topic)] == [b"not an event"]
    assert not any(PASSWORD in done.stdout + done.stderr for done in said)


def test_after_the_first_erasure_readers_need_its_topic_too(operator, allowed):
    apply_topics(operator)
    drain(worker := allowed(WORKER).replace(topic={"manage": False}))
    produce(operator)
    erase_users(operator, ["user-1"], execute=True)
    for command in (("work", "metrics", "--drain"), ("tail", "--drain")):
        assert f"needs Read on topic '{operator.topic.name}.erasures'" in cli(worker, *command, status=1).stderr
    produce(operator)
    drain(allowed([*WORKER, ("Read", "erasures")]))
    assert stats(operator)["totals"]["events"] == 1


def test_each_way_of_failing_to_connect_is_named_and_no_password_is_printed(broker, allowed, tmp_path):
    settings = allowed(APPLY)
    (tmp_path / "other.pem").write_bytes(self_signed()[1])
    faults = {
        "refused the user name or password": {"sasl.password": f"wrong-{PASSWORD}"},
        "certificate that is not trusted": {"ssl.ca.location": str(tmp_path / "other.pem")},
        "seems to expect TLS": {"security.protocol": "PLAINTEXT"},
        "seems to expect SASL": {"security.protocol": "SSL"},
        "does not offer this SASL mechanism": {"sasl.mechanism": "PLAIN"},
    }
    faults = {cause: {"client": client} for cause, client in faults.items()}
    faults["did not complete a TLS handshake"] = {"bootstrap_servers": broker.bootstrap_servers}

    def fail(kafka):
        return cli(settings.replace(kafka=kafka), "topics", "apply", status=1)

    with ThreadPoolExecutor() as pool:
        for cause, done in zip(faults, pool.map(fail, faults.values()), strict=True):
            assert [named for named in faults if named in done.stderr] == [cause], done.stderr
            assert PASSWORD not in done.stdout + done.stderr


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_oauth_cb_signs_in_a_producer_and_a_worker_and_renews_their_tokens(operator, connect, protocol):
    apply_topics(operator)
    user, expiries = new_user(operator, PRODUCER + WORKER), []

    def token(_config):
        expiries.append(expiry := time.time() + 4)
        parts = (json.dumps(part).encode() for part in ({"alg": "none"}, {"sub": user, "exp": expiry}))
        return "".join(f"{base64.urlsafe_b64encode(part).decode().rstrip('=')}." for part in parts), expiry

    def counted(events):
        assert not working.done(), working.result()
        return stats(operator, check_lag=False)["totals"]["events"] == events

    settings = connect({"sasl.mechanism": "OAUTHBEARER", "oauth_cb": token, "group.protocol": protocol})
    stop = threading.Event()
    with ThreadPoolExecutor() as pool, ClickProducer(settings) as producer:
        working = pool.submit(work_metrics, settings, stop)
        try:
            producer.send(ClickEvent(user_id="early")).result(60)
            wait_for(lambda: counted(1))
            last = max(expiries)
            wait_for(lambda: time.time() > last)
            producer.send(ClickEvent(user_id="late")).result(60)
            wait_for(lambda: counted(2))
        finally:
            stop.set()
    working.result()


SIGNER = """
import base64, json, time

class MSKAuthTokenProvider:
    def generate_auth_token(region):
        expiry = time.time() + 900
        parts = (json.dumps(part).encode() for part in ({"alg": "none"}, {"sub": USER, "exp": expiry}))
        return "".join(f"{base64.urlsafe_b64encode(part).decode().rstrip('=')}." for part in parts), expiry * 1000
"""


def test_commands_sign_in_with_the_documented_oauth_cb(operator, connect, tmp_path):
    page = (ROOT / "docs/managed-kafka.md").read_text()
    (tmp_path / "msk.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    user = new_user(operator, APPLY + PRODUCER + WORKER)
    (tmp_path / "aws_msk_iam_sasl_signer.py").write_text(f"{SIGNER}\nUSER = {user!r}")
    client = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])["kafka"]["client"]
    for command in ("topics apply", "simulate --count 20", "work metrics --drain"):
        cli(connect(client), *command.split(), cwd=tmp_path)
    assert len(cli(connect(client), "tail", "--drain", cwd=tmp_path).stdout.splitlines()) == 20

    def failure(name):
        return cli(connect(client | {"oauth_cb": name}), "topics", "list", cwd=tmp_path, status=1).stderr

    assert "has no attribute 'tokn'" in failure("msk:tokn")
    assert "not milliseconds" in failure("msk:MSKAuthTokenProvider.generate_auth_token")


@pytest.mark.parametrize(
    ("job", "acls", "missing"),
    [
        pytest.param(job, acls, missing, id=f"{job.__name__}: {' '.join(missing)}")
        for job, acls in ((produce, PRODUCER), (drain, WORKER), (apply_topics, APPLY))
        for missing in acls
    ],
)
def test_each_acl_is_needed_and_named_when_it_is_missing(operator, allowed, job, acls, missing):
    if job is not apply_topics:
        apply_topics(operator)
        send_raw(operator, [b"not an event"])
    operation, role = missing
    kind, _ = resource(operator, role)
    # Read and Write include Describe. That is kept, so that only the operation itself is missing.
    rest = [acl for acl in acls if acl != missing] + [("Describe", role)] * (operation in ("Read", "Write"))
    with pytest.raises(ClickstreamError) as raised:
        job(allowed(rest))
    named = f"needs {operation} on (the )?{kind}|{kind}, such as .*{operation}|{kind.title()} authorization failed"
    assert re.search(named, str(raised.value)), raised.value


def test_changing_a_topic_needs_two_more_acls(operator, allowed):
    apply_topics(operator)

    def change(acls):
        settings = allowed(APPLY + acls).replace(topic={"retention": "8d", "partitions": 3})
        return {change.setting for change in apply_topics(settings, lambda _: True)}

    for acl in CHANGE:
        with pytest.raises(ClickstreamError, match="Kafka denied"):
            change([acl])
    assert change(CHANGE) == {"partitions", "retention.ms"}


def test_a_topic_that_the_user_may_not_see_is_named(operator, allowed):
    apply_topics(operator)
    said = cli(allowed(PRODUCER), "work", "metrics", "--drain", status=1).stderr
    assert f"needs Describe on topic {operator.dead_letter_topic!r}" in said
