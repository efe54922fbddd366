import shutil
import socket
from contextlib import ExitStack, suppress

import psutil
import pytest
from confluent_kafka.admin import ConfigResource, ResourceType

from clickstream.admin.local import LocalKafka, toolchain
from clickstream.common import ClickstreamError
from clickstream.common.kafka.cluster import Cluster
from support import wait_for
from support.pipeline import cli, cli_json, read_topic


@pytest.mark.slow
def test_the_cluster_avoids_taken_ports_keeps_its_data_and_restarts_a_dead_broker(offline):
    assert cli_json(offline, "kafka", "status", status=1) == {"bootstrap_servers": None, "brokers": []}
    with ExitStack() as stack:
        stack.callback(LocalKafka(offline.data_dir).stop)
        with suppress(OSError):  # Another program may hold it already.
            stack.enter_context(socket.create_server(("127.0.0.1", 9092)))
        first = cli_json(offline, "kafka", "start")
        assert first["bootstrap_servers"] != "127.0.0.1:9092"
        assert "one replica" in cli(offline, "topics", "apply").stderr
        cluster, topic = Cluster(offline), ConfigResource(ResourceType.TOPIC, offline.topic.name)
        assert cluster.admin.describe_configs([topic])[topic].result()["flush.messages"].value == "1"
        cli(offline, "simulate", "--count", 10)
        cli(offline, "replay")  # The first question about a group, while Kafka has yet to choose its coordinator.
        assert cli_json(offline, "kafka", "start") == first
        assert "fixed at its first start" in cli(offline, "kafka", "start", "--brokers", 3, status=1).stderr

        psutil.Process(first["brokers"][0]["pid"]).kill()
        wait_for(lambda: LocalKafka(offline.data_dir).status()["brokers"][0]["pid"] is None)
        cli(offline, "kafka", "status", status=1)
        assert cli_json(offline, "kafka", "start")["bootstrap_servers"] == first["bootstrap_servers"]
        assert len(read_topic(offline)) == 10
        assert cli_json(offline, "kafka", "stop")["brokers"][0]["pid"] is None


@pytest.mark.slow
def test_a_broker_that_cannot_start_gives_its_reason_and_not_javas_options(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Dunused=1")
    with pytest.raises(ClickstreamError, match=r"Invalid value soon for configuration log\.retention\.ms"):
        LocalKafka(tmp_path, throwaway=True, properties={"log.retention.ms": "soon"}).start()


def test_an_interrupted_download_is_made_again(tmp_path):
    def interrupted(folder):
        (folder / "half.jar").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        toolchain.cached("jars", interrupted, tmp_path)
    folder = toolchain.cached("jars", lambda folder: (folder / "whole.jar").touch(), tmp_path)
    assert toolchain.cached("jars", interrupted, tmp_path) == folder
    assert [jar.name for jar in folder.glob("*.jar")] == ["whole.jar"]


def test_java_is_found_behind_a_shim(tmp_path, monkeypatch):
    real = toolchain.java()
    (shim := tmp_path / "java").write_text(f'#!/bin/sh\nexec "{real}" "$@"\n')
    shim.chmod(0o755)
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (toolchain.java().parent.parent / "lib" / "modules").is_file()


@pytest.mark.slow
def test_without_java_and_maven_they_come_from_conda_forge(tmp_path, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **how: None if name in ("java", "mvn") else which(name, **how))
    assert "clickstream" in toolchain.java().parts
    monkeypatch.setenv("MAVEN_OPTS", f"-Dmaven.repo.local={tmp_path / 'repository'}")
    toolchain._copy_dependencies(["org.slf4j:slf4j-api:1.7.36"], tmp_path)
    assert (tmp_path / "slf4j-api-1.7.36.jar").exists()
    with pytest.raises(ClickstreamError, match="Maven could not fetch"):
        toolchain._copy_dependencies(["org.slf4j:slf4j-api:"], tmp_path)
