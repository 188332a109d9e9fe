"""A stalled stage gives no caller another's answer, and under `wayra serve` fails no call."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import benchmark_stalls
from plain_triton import plain_triton
from servers import WAYRA, Server
from stalls import calling, stall
from wayra import WayraClient

pytestmark = pytest.mark.slow

UNAMENDED = [
    sys.executable,
    "-c",
    "from wayra_server.triton.launch import backends; from wayra.cli import main\n"
    "backends._STAND_INS.clear(); main()",
]
CLOCK = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>
/* A deadline taken from this clock has passed already, as when the system's steps forward. */
int gettimeofday(struct timeval *now, void *zone) {
    int status = ((int (*)())dlsym(RTLD_NEXT, "gettimeofday"))(now, zone);
    if (!access(getenv("STEPPED"), F_OK)) now->tv_sec -= 60;
    return status;
}
"""


@pytest.mark.parametrize(("program", "cured"), [(WAYRA, True), (UNAMENDED, False)])
def test_a_stock_client_only_waits_and_without_the_cure_it_does_not(built, program, cured):
    with Server("--repository", built("llama"), program=program) as server:
        with calling(server.url) as tally:
            for stage in ("reduce", "tokenize", "forward")[: 3 if cured else 1]:
                stall(server.stage(f"perplexity_{stage}"))
        assert (set(tally) == {"right"} and "restarting" not in server.log) == cured


@pytest.mark.parametrize(("program", "cured"), [(WAYRA, True), (UNAMENDED, False)])
def test_a_step_of_the_clock(built, tmp_path, program, cured):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library, stepped = tmp_path / "clock.so", tmp_path / "stepped"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=CLOCK.encode(), check=True
    )
    environment = {"LD_PRELOAD": str(library), "STEPPED": str(stepped)}
    with Server("--repository", built("llama"), program=program, env=environment) as server:
        with calling(server.url) as tally:
            stepped.touch()
            time.sleep(0.5)
            stepped.unlink()
        assert (set(tally) == {"right"}) == cured


@pytest.mark.parametrize("stage", ["tokenize", "reduce"])
def test_under_a_plain_triton_our_client_turns_to_another_replica(repository, server, stage):
    def client(url):
        return partial(
            benchmark_stalls.score_with_wayra_client, WayraClient([url, server.url], timeout=60)
        )

    with plain_triton(repository) as plain, calling(plain.url, client) as tally:
        stall(plain.stage(f"perplexity_{stage}"))
        time.sleep(1)
        os.kill(plain.pid, 9)  # as a health check would have it, if it has not crashed
    assert set(tally) == {"right"}


def test_a_first_call_waits_for_a_stalled_stage(server, client):
    with ThreadPoolExecutor() as pool:
        pool.submit(stall, server.stage("perplexity_forward"), 3)
        time.sleep(0.2)
        assert WayraClient(server.url).perplexity("a") == pytest.approx(client.perplexity("a"))


def test_the_benchmark(repository):
    command = [sys.executable, Path(benchmark_stalls.__file__), repository, "--stalls=12"]
    found = json.loads(subprocess.check_output([*command, "--callers=4"]))
    assert found["restarts"] == 0
    for kind in ("wayra", "stock"):
        assert found[kind].pop("right") > 20 and not any(found[kind].values())
