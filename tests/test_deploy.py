"""The compose file, the Kubernetes manifests and the load test."""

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

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("profile", "service"),
    [("", "wayra"), ("cpu", "cpu"), ("loadtest", "locust"), ("monitoring", "prometheus")],
)
def test_compose_accepts_each_profile(profile, service):
    commands = [
        each for each in (["docker", "compose"], ["docker-compose"]) if shutil.which(each[0])
    ]
    working = [
        each
        for each in commands
        if subprocess.run([*each, "version"], capture_output=True).returncode == 0
    ]
    if not working and not os.environ.get("CI"):
        pytest.skip("needs Docker Compose")
    printed = subprocess.check_output(
        [*working[0], "config", "--format", "json"],
        cwd=ROOT,
        env={**os.environ, "COMPOSE_PROFILES": profile},
    )
    services = json.loads(printed)["services"]
    assert set(services) == {"wayra", service}
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {
        "127.0.0.1"
    }
    if build := services[service].get("build"):
        for line in re.findall(
            r"^COPY (.*) \S+$", (ROOT / build["dockerfile"]).read_text(), re.MULTILINE
        ):
            assert all((ROOT / source).exists() for source in line.split())


@pytest.mark.parametrize("name", ["deployment", "service", "autoscaler"])
def test_kubernetes_manifests_fit_the_schema(name):
    manifest = yaml.safe_load((ROOT / f"deploy/kubernetes/{name}.yaml").read_text())
    assert kubernetes_validate.validate(manifest, "1.34", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(
            {**manifest, "spec": {**manifest["spec"], "typo": 1}}, "1.34", strict=True
        )


@pytest.mark.parametrize(
    ("which", "p99", "seconds", "status"),
    [("several_server", 20_000, 6, 0), ("server", 0.01, 4, 1)],
)
def test_locust_users_are_concurrent_and_thresholds_count(request, which, p99, seconds, status):
    server = request.getfixturevalue(which)
    command = [
        sys.executable,
        "-m",
        "locust",
        "--config",
        "loadtests/locust.conf",
        "--host",
        server.url,
    ]
    options = ["--users=20", f"--run-time={seconds}s", "--bulk-size=4", f"--max-p99-ms={p99}"]
    result = subprocess.run(
        [*command, *options], cwd=ROOT, capture_output=True, text=True, timeout=90
    )
    assert result.returncode == status, result.stdout + result.stderr
    texts, tokens, at_once = map(
        int,
        re.search(
            r"(\d+) texts .*, (\d+) perplexity tokens .* at most (\d+)", result.stdout
        ).groups(),
    )
    assert texts > 20 and tokens > 0 and at_once >= 5


@pytest.mark.parametrize("name", ["Dockerfile", "deploy/Dockerfile.slim"])
def test_health_checks_use_only_the_options_of_docker_24(name):
    (line,) = re.findall(r"^HEALTHCHECK .*", (ROOT / name).read_text(), re.MULTILINE)
    assert set(re.findall(r"--([a-z-]+)", line)) <= {
        "interval",
        "timeout",
        "start-period",
        "retries",
    }
