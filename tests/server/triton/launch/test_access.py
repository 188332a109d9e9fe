"""TLS, the token, and the endpoints that stay closed."""

import ssl
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from servers import Server, wayra
from wayra import AuthenticationError, InputError, SetupError, UnavailableError, WayraClient
from wayra_server.triton.launch.network import Network
from wayra_server.triton.supervision.hidden_flags import HiddenFlags

TOKEN = "s3cr3t/t0ken=="
SERVER_CERTIFICATE = (
    "-subj /CN=wayra -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key -addext "
    "subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
)


def make_certificate(folder, arguments):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    subprocess.run(f"{command} {arguments}".split(), cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A certificate that an authority signed, for a name that is not the address listened on."""
    folder = tmp_path_factory.mktemp("keys")
    make_certificate(folder, "-subj /CN=authority -keyout ca.key -out ca.pem")
    make_certificate(folder, SERVER_CERTIFICATE)
    (folder / "token").write_text(TOKEN + "\n")
    return folder


@pytest.fixture(scope="module")
def guarded(built, keys):
    with Server(
        "--repository",
        built("llama"),
        "--token-file",
        keys / "token",
        "--tls-cert",
        keys / "server.pem",
        "--tls-key",
        keys / "server.key",
    ) as server:
        server.url = server.url.replace("127.0.0.1", "localhost")
        server.authority = keys / "ca.pem"
        yield server


def http_status(server, path, body=None, **headers):
    """Return the status of a request. A path with no leading slash is one of Triton's."""
    url = server.http.replace("127.0.0.1", "localhost")
    url += path if path.startswith("/") else f"/v2/{path}"
    context = ssl.create_default_context(cafile=getattr(server, "authority", None))
    try:
        request = urllib.request.Request(url, body, headers)
        with urllib.request.urlopen(request, context=context) as answer:
            return answer.status
    except urllib.error.HTTPError as error:
        return error.code


def test_the_right_token_over_tls(guarded, keys, language_model):
    for url in (guarded.url, [guarded.url] * 2):
        with WayraClient(url, token=TOKEN, tls=keys / "ca.pem") as client:
            assert client.perplexity("private words") == pytest.approx(
                language_model.perplexity("private words"), rel=1e-4
            )
    assert (
        wayra(
            "info",
            "--url",
            guarded.url,
            "--tls-ca",
            keys / "ca.pem",
            "--token-file",
            keys / "token",
        ).returncode
        == 0
    )
    assert (
        "private words" not in guarded.log
        and TOKEN not in guarded.log + guarded.ready_line + repr(client)
    )


@pytest.mark.parametrize(
    ("token", "message"), [(None, "wants a token"), ("wrong", "refused the token")]
)
def test_grpc_needs_the_token(guarded, keys, token, message):
    with pytest.raises(AuthenticationError, match=message):
        WayraClient(guarded.url, token=token, tls=keys / "ca.pem").perplexity("a")


@pytest.mark.parametrize("tls", [False, True])
def test_tls_that_does_not_match(guarded, tls):
    with pytest.raises(UnavailableError, match="--tls-ca.* tls=" if tls else "--tls, or tls="):
        WayraClient(guarded.url, token=TOKEN, tls=tls, timeout=1).info()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": f"Bearer {TOKEN}"}, 200),
        ({"Authorization": f"bearer {TOKEN}"}, 200),
        ({"wayra-token": TOKEN}, 200),
        ({}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": f"Basic {TOKEN}"}, 401),
        ({"wayra-token": "ñ"}, 401),
    ],
)
def test_the_http_service_needs_the_token(guarded, headers, status):
    assert http_status(guarded, "/v1/perplexity", b'{"texts": ["a"]}', **headers) == status
    assert http_status(guarded, "/info", **headers) == status
    assert http_status(guarded, "/v2/models/perplexity", **headers) == (
        403 if status == 401 else 200
    )


def test_health_and_the_docs_need_tls_but_no_token(guarded):
    for path in ("/health", "/docs", "/openapi.json", "/docs/assets/swagger-ui.css"):
        assert http_status(guarded, path) == 200
    assert http_status(guarded, "/v2/rerank", b"{}") == 401
    with pytest.raises(OSError):
        urllib.request.urlopen(f"{guarded.http.replace('https', 'http')}/health")


def test_tritons_http_needs_the_token(guarded):
    body = b'{"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": ["a"]}]}'
    assert http_status(guarded, "models/perplexity/infer", body, **{"wayra-token": TOKEN}) == 200
    assert http_status(guarded, "models/perplexity/infer", body) == 403
    assert http_status(guarded, "models/perplexity/generate", b'{"text": "a"}') == 403
    assert http_status(guarded, "health/live") == 200


def command_lines(processes):
    return b" ".join(Path(f"/proc/{each.pid}/cmdline").read_bytes() for each in processes).decode()


@pytest.mark.slow
def test_the_token_is_not_in_the_process_list_even_after_a_restart(guarded, keys):
    before = command_lines(guarded.descendants())
    # Triton will read a renewed certificate, and the HTTP service must go on trusting it.
    make_certificate(keys, SERVER_CERTIFICATE)
    guarded.triton().kill()
    url = guarded.url
    guarded.wait_ready(120)
    guarded.url = url
    for shown in (before, command_lines(guarded.descendants())):
        assert "--grpc-port" in shown and TOKEN not in shown
    assert "wayra_server.http.worker" in before
    assert (
        http_status(guarded, "/v1/perplexity", b'{"texts": "a"}', **{"wayra-token": TOKEN}) == 200
    )
    assert http_status(guarded, "models/perplexity") == 403
    assert http_status(guarded, "models/perplexity", **{"wayra-token": TOKEN}) == 200
    stage_environment = str(guarded.stage("info").environ())
    assert TOKEN not in stage_environment and "/hold" not in stage_environment


@pytest.mark.slow
def test_nor_is_a_private_servers_token(built, monkeypatch):
    token = "0123456789abcdef" * 2
    monkeypatch.setattr("secrets.token_hex", lambda size: token)
    others = set(psutil.Process().children())
    with WayraClient.local(repository=built("llama")) as client:
        (launcher,) = set(psutil.Process().children()) - others
        assert launcher.environ()["WAYRA_TOKEN"] == token and client.perplexity("a b") > 0
        shown = command_lines([launcher, *launcher.children(recursive=True)])
    assert "--grpc-port" in shown and token not in shown
    assert "wayra_server.http" not in shown  # its only caller is a Python client


def test_a_hidden_flag_is_never_shown_and_the_users_preload_stays(tmp_path):
    hidden = HiddenFlags([f"--secret={TOKEN}"], tmp_path)
    environment = hidden.prepare(Path(sys.executable), {"LD_PRELOAD": "libm.so.6"})
    program = "import os, sys; print(*sys.argv[1:], os.environ['LD_PRELOAD'], flush=True); input()"
    command = [sys.executable, "-S", "-c", program, "plain", *hidden.placeholders]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        assert TOKEN not in command_lines([process])
        hidden.release(process.pid)
        assert process.stdout.readline() == f"plain --secret={TOKEN} libm.so.6\n"
        assert TOKEN not in command_lines([process])

    (tmp_path / "wrapper").write_text('#!/bin/sh\nexec tritonserver "$@"\n')
    with pytest.raises(SetupError, match="is a script"):
        hidden.prepare(tmp_path / "wrapper", {})


def test_management_is_closed_even_without_a_token(server):
    for path in (
        "repository/index",
        "repository/models/nli/unload",
        "systemsharedmemory/unregister",
        "trace/setting",
        "logging",
    ):
        assert http_status(server, path, b"{}") == 403
    with triton.InferenceServerClient(server.url) as stock:
        for call in (
            stock.get_model_repository_index,
            stock.get_system_shared_memory_status,
            stock.get_trace_settings,
            stock.get_log_settings,
        ):
            with pytest.raises(InferenceServerException, match="restricted"):
                call()


def test_listening_beyond_loopback(keys):
    assert (
        Network("0.0.0.0").exposed
        and not Network("0.0.0.0", token="t").exposed
        and not Network().exposed
    )
    secure = Network("0.0.0.0", certificate=keys / "server.pem", key=keys / "server.key")
    assert {"--http-address=127.0.0.1", "--metrics-address=127.0.0.1"} <= set(secure.flags())
    assert secure.certified_name() == "localhost"
    with pytest.raises(InputError, match="not a PEM certificate and its"):
        Network(certificate=keys / "server.pem", key=keys / "ca.key")
