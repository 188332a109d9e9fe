"""Tests of downloading a checkpoint, from a stand-in for the Hugging Face hub on loopback."""

import hashlib
import json
import os
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from servers import wayra

pytestmark = pytest.mark.slow

COMMIT = "a" * 40


def fake_hub(folder, download_counts, cut_off_files):
    """Return an HTTP server that offers the folder's files as the repository `a/b`.

    It counts each file's downloads in `download_counts`. Of a file that is in the set
    `cut_off_files` at the time, it sends only the start.
    """
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    tree = [
        {"type": "file", "path": name, "size": len(contents), "oid": COMMIT}
        for name, contents in files.items()
    ]
    model_info = {"id": "a/b", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}

    class Handler(BaseHTTPRequestHandler):
        def file_name(self):
            return self.path.partition("?")[0].rpartition("/")[2]

        def body(self):
            if "/api/" not in self.path:
                return files[self.file_name()]
            return json.dumps(tree if "/tree/" in self.path else model_info).encode()

        def do_HEAD(self):
            body = self.body()
            self.send_response(200)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            download_counts[self.file_name()] += 1
            body = self.body()
            self.wfile.write(body[:100] if self.file_name() in cut_off_files else body)

        def log_message(self, *_):
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


def test_a_download_that_is_cut_off_gives_one_line_and_carries_on(checkpoints, tmp_path):
    download_counts = Counter()
    cut_off_files = {"model.safetensors"}
    command = [
        "build",
        "--perplexity=a/b",
        "--nli=none",
        "--grounding=none",
        "--engine=cuda",
        f"--out={tmp_path}/out",
    ]
    with fake_hub(checkpoints("gpt2"), download_counts, cut_off_files) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "HF_TOKEN": "",
        }
        interrupted = wayra(*command, env=environment)
        cut_off_files.clear()
        resumed = wayra(*command, env=environment)
        del environment["HF_HUB_DISABLE_PROGRESS_BARS"]
        cached = wayra(*command, env=environment)
        hub.shutdown()
    assert cached.returncode == 0 and cached.stderr == ""
    (line,) = interrupted.stderr.splitlines()
    assert interrupted.returncode == 1 and "the same command carries on" in line
    assert resumed.returncode == 0 and download_counts["tokenizer.json"] == 1
