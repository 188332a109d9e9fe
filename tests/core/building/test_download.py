"""Fetching a checkpoint, from a stand-in for the hub on loopback."""

import hashlib
import json
import os
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from servers import wayra

COMMIT = "a" * 40


def hub_of(folder, fetched, broken):
    files = {each.name: each.read_bytes() for each in folder.iterdir()}

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.partition("?")[0].rpartition("/")[2]
            if "/tree/" in self.path:
                listed = files.items()
                body = [
                    {"type": "file", "path": n, "size": len(b), "oid": COMMIT} for n, b in listed
                ]
            else:
                body = {"id": "a/b", "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}
            self.body = json.dumps(body).encode() if "/api/" in self.path else files[name]
            self.send_response(200)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(self.body).hexdigest())
            self.send_header("Content-Length", str(len(self.body)))
            self.end_headers()
            return name

        def do_GET(self):
            fetched[name := self.do_HEAD()] += 1
            self.wfile.write(self.body[:100] if name in broken else self.body)

        def log_message(self, *_):
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Hub)


def test_a_download_that_is_cut_off_gives_one_line_and_carries_on(checkpoints, tmp_path):
    fetched, broken = Counter(), {"model.safetensors"}
    with hub_of(checkpoints("gpt2"), fetched, broken) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "HF_TOKEN": "",
        }
        command = [
            "build",
            "--perplexity=a/b",
            "--nli=none",
            "--engine=cuda",
            "--out",
            tmp_path / "out",
        ]
        first = wayra(*command, env=environment)
        broken.clear()
        second = wayra(*command, env=environment)
        hub.shutdown()
    (line,) = first.stderr.splitlines()
    assert first.returncode == 1 and "the same command carries on" in line
    assert second.returncode == 0 and fetched["tokenizer.json"] == 1
