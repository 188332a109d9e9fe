"""Tests of the deployment files: compose, the Dockerfiles, Kubernetes and the Locust load test.

No image is built and no cluster is needed. Only the load test is run, against a local server.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

import wayra
from wayra.cli import inspect, serve

ROOT = Path(__file__).parents[1]
KUBERNETES_VERSION = "1.34"


@pytest.fixture(scope="module")
def compose():
    """Give the command that runs Docker Compose. Without one, tests skip, except in CI."""
    for command in (["docker", "compose"], ["docker-compose"]):
        if not shutil.which(command[0]):
            continue
        if subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            return command
    if os.environ.get("CI"):
        pytest.fail("needs Docker Compose")
    pytest.skip("needs Docker Compose")


def copied_paths(dockerfile):
    """Return the sources of a Dockerfile's COPY instructions."""
    source_lists = re.findall(r"^COPY (.*) \S+$", dockerfile.read_text(), re.MULTILINE)
    return " ".join(source_lists).split()


@pytest.mark.parametrize(
    ("profile", "service"),
    [("", "wayra"), ("cpu", "cpu"), ("loadtest", "locust"), ("monitoring", "prometheus")],
)
def test_compose_accepts_each_profile(compose, profile, service):
    printed = subprocess.check_output(
        [*compose, "config", "--format", "json"],
        cwd=ROOT,
        env={**os.environ, "COMPOSE_PROFILES": profile},
    )
    services = json.loads(printed)["services"]
    assert set(services) == {"wayra", service}

    ports = [port for config in services.values() for port in config.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}

    if build := services[service].get("build"):
        for path in copied_paths(ROOT / build["dockerfile"]):
            assert (ROOT / path).exists()


@pytest.mark.parametrize("name", ["deployment", "service", "http-service", "autoscaler"])
def test_kubernetes_manifests_fit_the_schema(name):
    manifest = yaml.safe_load((ROOT / f"deploy/kubernetes/{name}.yaml").read_text())
    assert kubernetes_validate.validate(manifest, KUBERNETES_VERSION, strict=True)

    # The validator must be able to fail, or the check above shows nothing.
    manifest["spec"]["typo"] = 1
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(manifest, KUBERNETES_VERSION, strict=True)


def test_the_deployment_runs_this_release_with_options_that_it_has():
    deployment = yaml.safe_load((ROOT / "deploy/kubernetes/deployment.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert container["image"] == f"wayra:{wayra.__version__}"

    parser = argparse.ArgumentParser(allow_abbrev=False)
    commands = parser.add_subparsers()
    serve.register(commands)
    inspect.register(commands)
    served = parser.parse_args(["serve", *container["args"]])
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports == {"http": served.http_port, "grpc": served.port, "metrics": served.metrics_port}
    program, *arguments = container["startupProbe"]["exec"]["command"]
    assert program == "wayra" and parser.parse_args(arguments).run
    for probe in ("readinessProbe", "livenessProbe"):
        assert container[probe]["httpGet"] == {"path": "/health", "port": "http"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server_fixture", "max_p99_ms", "seconds", "exit_code"),
    [("several_server", 20_000, 6, 0), ("server", 0.01, 4, 1)],
)
def test_locust_users_are_concurrent_and_thresholds_count(
    request, server_fixture, max_p99_ms, seconds, exit_code
):
    server = request.getfixturevalue(server_fixture)
    command = [sys.executable, "-m", "locust", "--config", "loadtests/locust.conf"]
    command += ["--host", server.url, "--users=20", f"--run-time={seconds}s"]
    command += ["--bulk-size=4", f"--max-p99-ms={max_p99_ms}"]
    has_http_users = exit_code == 0
    if has_http_users:
        command.append(f"--http-url={server.http}")
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=90)
    assert result.returncode == exit_code, result.stdout + result.stderr

    totals = re.search(r"(\d+) texts .*, (\d+) perplexity tokens .* at most (\d+)", result.stdout)
    texts, tokens, concurrent_calls = map(int, totals.groups())
    assert texts > 20 and tokens > 0 and concurrent_calls >= 5
    assert bool(re.search(r"^http +nli", result.stdout + result.stderr, re.M)) == has_http_users


@pytest.mark.parametrize("dockerfile", ["Dockerfile", "deploy/Dockerfile.slim"])
def test_health_checks_use_only_the_options_of_docker_24(dockerfile):
    (health_check,) = re.findall(r"^HEALTHCHECK .*", (ROOT / dockerfile).read_text(), re.MULTILINE)
    options = set(re.findall(r"--([a-z-]+)", health_check))
    assert options <= {"interval", "timeout", "start-period", "retries"}
