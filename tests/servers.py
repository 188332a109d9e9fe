"""Real servers for tests, started as a user would start them."""

import argparse
import json
import os
import queue
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import msgspec
import psutil

from wayra.cli import recipe
from wayra_core.building import cache

WAYRA = [sys.executable, "-m", "wayra"]
PORT_FLAGS = ("--port", "--http-port", "--metrics-port")


def with_forward(built, tmp_path, methods):
    """Copy a built folder, and give its forward stage these methods, as source code.

    The methods know `tmp_path` as `flags`, so a test can steer them by creating files there.
    """
    folder = shutil.copytree(built("llama"), tmp_path / "copy")
    (folder / "perplexity_forward/1/model.py").write_text(
        "import os, pathlib, signal, time\nfrom wayra_server.backend import Forward\n"
        f"flags = pathlib.Path({str(tmp_path)!r})\nclass TritonPythonModel(Forward):\n{methods}"
    )
    return folder


def wayra(*args, **options):
    return subprocess.run(
        [*WAYRA, *map(str, args)], capture_output=True, text=True, check=False, **options
    )


def with_free_ports(args):
    """Add to the arguments of `wayra serve` a free port for each protocol that they give none."""
    given = {str(arg).partition("=")[0] for arg in args}
    return [*(f"{flag}=0" for flag in PORT_FLAGS if flag not in given), *map(str, args)]


def prebuild(*flags):
    """Build the models that these flags of `wayra serve` name into the cache, and return the flags.

    The server would otherwise build them in a child, which takes seconds to import PyTorch.
    """
    parser = argparse.ArgumentParser()
    recipe.add(parser)
    with tempfile.TemporaryDirectory() as scratch:
        cache.build_all(recipe.read(parser.parse_args(flags)), "cpu", Path(scratch))
    return flags


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, *args, env=None, program=WAYRA):
        self._log = tempfile.NamedTemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*program, "serve", *with_free_ports(args)],
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env={**os.environ, **(env or {})},
        )
        self._lines = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()
        self.wait_ready(500)

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put("")

    def wait_ready(self, seconds):
        """For the next `ready` line: there is one for the start, and one for each restart."""
        self.ready_line = self._lines.get(timeout=seconds)
        found = re.match(r"ready: gRPC (\S+), HTTP (\S+), metrics port (\d+)", self.ready_line)
        assert found, self.log
        self.url, self.http, self.metrics_port = found.groups()

    @property
    def log(self):
        with open(self._log.name) as file:  # noqa: PTH123
            return file.read()

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def triton(self):
        return next(each for each in self.descendants() if each.name() == "tritonserver")

    def stage(self, name):
        return next(
            each for each in self.triton().children() if f"/{name}/" in " ".join(each.cmdline())
        )

    def http_workers(self):
        children = psutil.Process(self.process.pid).children()
        return [each for each in children if "wayra_server.http.worker" in each.cmdline()]

    def request(self, path, body=None, **headers):
        """GET, or POST the body. Return the status and the answer, which must be strict JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        try:
            answer = urllib.request.urlopen(urllib.request.Request(self.http + path, body, headers))
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return answer.status, msgspec.json.decode(answer.read())

    def post(self, path, **body):
        """Return the answer to a request that must succeed."""
        status, answer = self.request(path, body)
        assert status == 200, answer
        return answer

    def shared_memory(self):
        flag = next(each for each in self.triton().cmdline() if "shm-region-prefix" in each)
        return flag.rpartition("=")[2]

    def metric(self, name, **labels):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.metrics_port}/metrics") as page:
            lines = page.read().decode().splitlines()
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(
            float(line.split()[-1])
            for line in lines
            if line.startswith((name + "{", name + " ")) and all(each in line for each in wanted)
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
