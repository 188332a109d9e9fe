"""Starting and stopping."""

import json
import logging
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import tiny
from servers import Server, wait_until, wayra, with_forward, with_free_ports
from wayra import SetupError, UnavailableError, WayraClient
from wayra_core import engines
from wayra_core.manifest import Manifest
from wayra_server.triton import engine_choice
from wayra_server.triton.launch.network import Network
from wayra_server.triton.supervision import heartbeat


def assert_gone(processes, prefix):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_until(lambda: not any(map(alive, processes)))
    assert not [
        *Path("/dev/shm").glob(f"{prefix}*"),
        *Path(tempfile.gettempdir()).glob(prefix[:-1]),
    ]


def test_it_listens_on_loopback_and_verifies(server):
    assert "engine cpu" in server.ready_line
    assert {
        each.laddr.ip.removeprefix("::ffff:")
        for each in server.triton().net_connections()
        if each.status == "LISTEN"
    } == {"127.0.0.1"}
    assert wayra("verify", "--url", server.url).stdout.count("of its float32 reference") == 2
    assert json.loads(wayra("info", "--url", server.url).stdout)["limits"]["text_bytes"] == 2**24


def test_tritons_ports_are_held_for_it_until_it_listens():
    network = Network().with_free_ports()
    ports = network.port, network.triton_http_port, network.triton_metrics_port
    with network.hold_tritons_ports():
        for port in ports:
            # Such a socket conflicts with the same ones that the system avoids for a free port.
            with socket.socket() as other, pytest.raises(OSError, match="in use"):
                other.bind((network.host, port))
            with socket.create_server((network.host, port)) as triton:
                assert triton.getsockname()[1] == port


@pytest.mark.slow
def test_one_clear_line(repository, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for arguments, message in [
            (
                ["--repository", repository, f"--http-port={port}"],
                f"port {port} on 127.0.0.1 is taken; choose another with --http-port",
            ),
            (["--engine=cpu", "--perplexity", tmp_path / "absent"], "there is no model folder"),
            (
                ["--engine=cpu", "--perplexity", "no-such/model"],
                "no-such/model is not a folder, and the hub did not give it",
            ),
            (["--repository", tmp_path], "is not a finished build"),
            (["--repository", repository, "--window=9"], "is built already"),
            (["--engine=tensorrt"], "engine tensorrt can't run here"),
        ]:
            result = wayra(
                "serve",
                *with_free_ports(arguments),
                env={**os.environ, "HF_HUB_OFFLINE": "1"},
            )
            assert result.returncode == 1
            (line,) = result.stderr.splitlines()
            assert line.startswith("wayra: error: ") and message in line


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["drift", "graph"])
def test_a_damaged_build_is_never_ready(built, tmp_path, damage):
    folder = shutil.copytree(built("llama"), tmp_path / "copy")
    if damage == "drift":
        manifest = json.loads((folder / "manifest.json").read_text())
        manifest["models"]["perplexity"]["probes"][-1]["expected"] += 0.001
        (folder / "manifest.json").write_text(json.dumps(manifest))
    else:
        (folder / "perplexity_forward/1/model.onnx").write_text("not a graph")
    with pytest.raises(
        SetupError,
        match="off by 1.0e-03" if damage == "drift" else "did not start.*perplexity_forward",
    ):
        WayraClient.local(repository=folder)


@pytest.mark.slow
def test_auto_falls_back_from_an_engine_that_fails(checkpoints, built):
    built("llama")
    # The GPU is only claimed, so the cuda engine is built and then really fails to start.
    code = (
        "from wayra_core.engines import cuda; from wayra.cli import main\n"
        "cuda.unavailable_reason = lambda: None; main()"
    )
    options = {"program": [sys.executable, "-c", code], "env": {"CUDA_VISIBLE_DEVICES": ""}}
    with Server(
        "--perplexity", checkpoints("llama"), "--nli=none", "--grounding=none", **options
    ) as server:
        assert "SKIPPING engine cuda: Triton did not start" in server.log
        assert "engine cpu" in server.ready_line


def test_auto_names_the_other_gpu_engine(monkeypatch, repository):
    served = replace(Manifest.load(repository), engine="tensorrt")
    assert not any(
        engine_choice.comparison_advice(replace(served, engine=each)) for each in ("cuda", "cpu")
    )
    monkeypatch.setattr(engines.named("cuda"), "unavailable_reason", lambda: "no GPU")
    assert engine_choice.comparison_advice(served) is None
    monkeypatch.setattr(engines.named("cuda"), "unavailable_reason", lambda: None)
    estimator = {"perplexity": replace(served.models["perplexity"], padded=True)}
    assert engine_choice.comparison_advice(replace(served, models=estimator)) is None
    said = engine_choice.comparison_advice(served)
    assert "chose engine tensorrt; cuda can run here too" in said
    assert "-o tensorrt/" in said and "-o cuda/" in said  # a finished output is not made again


@pytest.mark.slow
def test_sigterm_finishes_the_calls_in_flight_and_leaves_nothing(built, tmp_path):
    folder = shutil.copytree(built("llama"), tmp_path / "año con espacios")
    with (
        Server("--repository", folder, env={"HF_HUB_OFFLINE": "1"}) as server,
        WayraClient(server.url, timeout=30) as client,
    ):
        processes, prefix = server.descendants(), server.shared_memory()
        assert list(Path("/dev/shm").glob(f"{prefix}*"))
        with ThreadPoolExecutor() as callers:
            calls = [
                callers.submit(client.perplexity, texts)
                for texts in (tiny.CORPUS * 1500, ["1" * 100_000])
            ]
            wait_until(
                lambda: (
                    server.metric("nv_inference_request_success", model="perplexity_forward") > 8
                )
            )
            server.process.terminate()
            assert not calls[0].done()
        assert [len(call.result()) for call in calls] == [9000, 1]
        assert server.process.wait(20) == 0
        assert_gone(processes, prefix)
        with pytest.raises(UnavailableError):
            WayraClient(server.url, timeout=0.5).info()


@pytest.mark.slow
def test_killing_the_launcher_leaves_nothing(built):
    with Server("--repository", built("llama")) as server:
        processes, prefix = server.descendants(), server.shared_memory()
        server.stage("perplexity_forward").suspend()
        server.process.kill()
        assert_gone(processes, prefix)


def test_a_private_server_ends_with_its_client(checkpoints, built, language_model):
    built("llama")
    before = set(psutil.Process().children(recursive=True))
    with WayraClient.local(
        perplexity=checkpoints("llama"), nli=None, grounding="none", engine="cpu"
    ) as client:
        assert client.perplexity("a b") == pytest.approx(language_model.perplexity("a b"), rel=1e-4)
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.slow
def test_ctrl_c_stops_a_long_call_and_a_private_server_follows_its_owner(built):
    code = (
        "import sys, time, wayra; client = wayra.WayraClient.local(repository=sys.argv[1]); "
        "print(flush=True)\n"
        "try: client.perplexity('1' * 3_000_000)\n"
        "except KeyboardInterrupt: print(client.perplexity('a') > 0, flush=True); time.sleep(60)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code, built("llama")], stdout=subprocess.PIPE, text=True
    ) as owner:
        owner.stdout.readline()
        processes = psutil.Process(owner.pid).children(recursive=True)
        sliced = next(each for each in processes if "perplexity_sliced" in " ".join(each.cmdline()))
        idle = sliced.cpu_times().user
        wait_until(lambda: sliced.cpu_times().user > idle + 0.1)
        owner.send_signal(signal.SIGINT)
        with ThreadPoolExecutor() as reader:
            line = reader.submit(owner.stdout.readline)
            try:
                assert line.result(timeout=3) == "True\n"
            finally:
                owner.kill()
    assert_gone(processes, "wayra-none-")


@pytest.mark.slow
def test_a_stage_that_cannot_even_load_is_reported(built, tmp_path):
    folder = shutil.copytree(built("llama"), tmp_path / "copy")
    (folder / "perplexity_reduce/1/model.py").write_text("import a_module_that_is_absent")
    with pytest.raises(SetupError, match=r"did not start.*a_module_that_is_absent"):
        WayraClient.local(repository=folder)

    # The cause is the same if the failure shows only once the self-check has begun.
    code = (
        "from wayra_server.triton.supervision import supervisor; from wayra.cli import main\n"
        "supervisor.wait_until_ready = lambda triton: triton._process.wait(); main()"
    )
    command = [sys.executable, "-c", code, "serve", *with_free_ports(["--repository", folder])]
    said = subprocess.run(command, capture_output=True, text=True, timeout=120).stderr
    assert re.search("^wayra: error: Triton did not start.*a_module_that_is_absent", said, re.M)


@pytest.mark.slow
def test_a_stage_that_dies_as_it_warms_up_is_named(built, tmp_path):
    folder = with_forward(built, tmp_path, "    def execute(self, requests): os._exit(1)")
    with pytest.raises(SetupError, match=r"perplexity_forward died while the models loaded$"):
        WayraClient.local(repository=folder)


def test_a_refusal_survives_the_signal_that_follows_it(tmp_path):
    """A client ends its private server on reading the refusal, so the two come together."""
    code = (
        "import os, signal, sys; from wayra.cli import main\n"
        "status = main(); os.kill(os.getpid(), signal.SIGTERM); sys.exit(status)"
    )
    command = [sys.executable, "-c", code, "serve", "--port=0", "--http-port=0", "--metrics-port=0"]
    done = subprocess.run([*command, f"--nli={tmp_path}", "--perplexity=none"], capture_output=True)
    assert (
        done.returncode == 1 and b"config.json" in done.stderr and b"Traceback" not in done.stderr
    )


@pytest.mark.slow
def test_a_private_server_speaks_through_the_callers_logging(tmp_path, caplog, capfd):
    model = tiny.checkpoint("bert", tmp_path / "model", num_hidden_layers=1)
    caplog.set_level(logging.INFO)
    capfd.readouterr()
    WayraClient.local(perplexity=None, grounding="none", nli=model, engine="cpu").close()
    assert {record.name for record in caplog.records} == {"wayra"}
    assert all(step in caplog.text for step in ("building", "exporting", "checked", "ready"))
    assert "wayra:" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("setup", "shown"),
    [
        ("", "wayra: progress\nwayra: trouble\n"),
        ("logging.basicConfig(level='ERROR')", ""),
        ("logging.basicConfig(format='%(message)s')", "trouble\n"),
        ("logging.getLogger('wayra').setLevel('ERROR')", ""),
    ],
)
def test_a_program_decides_what_is_logged(setup, shown):
    code = f"import logging; from wayra.protocol.log import log\n{setup}\n"
    code += "log.info('progress'); log.warning('trouble')"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True).stderr.decode() == shown
    )


@pytest.mark.slow
def test_callers_wait_for_the_self_check_on_a_named_host(built):
    with Server("--repository", built("llama"), "--host=localhost") as server:
        folder = Path(tempfile.gettempdir(), server.shared_memory()[:-1])
        assert server.url.startswith("127.0.0.1:") and (folder / "checked").exists()
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as run:
        patch.setenv(heartbeat.RUN_FOLDER_VARIABLE, run)
        stage = heartbeat.Heartbeat("stage")
        assert not stage.admits("") and stage.admits(Path(run).name)
        Path(run, heartbeat.CHECKED).touch()
        assert stage.admits("")


def test_tritons_threads_do_not_preempt_each_other(server):
    """Or its batchers would often sleep for 0.5 s on a full queue."""
    if subprocess.run(["chrt", "--batch", "0", "true"], check=False).returncode:
        pytest.skip("this sandbox has one scheduling policy only")
    assert {os.sched_getscheduler(each.id) for each in server.triton().threads()} == {
        os.SCHED_BATCH
    }
