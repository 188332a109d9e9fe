"""Names that the hub refuses, and revisions with slashes, against a stand-in hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from wayra import SetupError
from wayra_core.building import sources

COMMIT = "a" * 40
FILES = {
    "config.json": b'{"model_type": "gpt2"}',
    "tokenizer.json": b"{}",
    "model.safetensors": b"weights",
}
REFUSALS = {
    "/a/gated/": (401, {"X-Error-Code": "GatedRepo"}),
    "/a/denied/": (403, {"X-Error-Code": "GatedRepo"}),
    f"/a/gated-weights/resolve/{COMMIT}/model": (401, {"X-Error-Code": "GatedRepo"}),
    "/a/typo/": (401, {"X-Error-Message": "Invalid username or password."}),
    "/a/absent/": (404, {"X-Error-Code": "RepoNotFound"}),
    "/a/expired/": (401, {"X-Error-Message": "Invalid credentials in Authorization header"}),
    "/a/scoped/": (403, {"X-Error-Message": "Please enable access to public gated repositories"}),
    "/a/disabled/": (403, {"X-Error-Message": "Access to this resource is disabled."}),
    "/a/b/resolve/refs%2Fpr%2F2/": (404, {"X-Error-Code": "RevisionNotFound"}),
    "/a/lora/": (404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}),
}


def digest(name):
    return hashlib.sha1(name.encode()).hexdigest()


class Hub(BaseHTTPRequestHandler):
    """Answers as the hub does for the paths in `REFUSALS`, and has `FILES` everywhere else."""

    def do_HEAD(self):
        path = self.path.partition("?")[0]
        name = path.rpartition("/")[2]
        refusals = (answer for start, answer in REFUSALS.items() if path.startswith(start))
        status, headers = next(refusals, (200, {"X-Repo-Commit": COMMIT, "ETag": digest(name)}))
        if "/tree/" in path:
            tree = [
                {"type": "file", "path": file, "size": len(contents), "oid": digest(file)}
                for file, contents in FILES.items()
            ]
            body = json.dumps(tree).encode()
        elif path.startswith("/api/"):
            siblings = [{"rfilename": file} for file in FILES]
            body = json.dumps({"id": "a/b", "sha": COMMIT, "siblings": siblings}).encode()
        else:
            body = FILES.get(name, b"")
        self.send_response(status)
        for header, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(header, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def _hub(tmp_path, monkeypatch):
    """Point the hub's client, which read $HF_ENDPOINT when it was imported, at the stand-in."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield
        hub.shutdown()


def test_a_revision_may_have_slashes():
    source = sources.find("a/b@refs/pr/1", "perplexity", "cpu")
    assert (source.name, source.commit) == ("a/b", COMMIT)
    assert (source.folder / "model.safetensors").read_bytes() == b"weights"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a/gated", "a/gated is gated; accept its terms at http://127.0.0.1:"),
        ("a/denied@refs/pr/1", "a/denied is gated"),
        ("a/gated-weights", "a/gated-weights is gated"),
        ("a/typo", "no model of that name; check its spelling, or set $HF_TOKEN if it is private"),
        ("a/absent", "no model of that name"),
        ("a/expired", "the hub refused access to a/expired (Invalid credentials"),
        ("a/scoped", "the hub refused access to a/scoped (Please enable access"),
        ("a/disabled", "(Access to this resource is disabled.)"),
        ("a/b@refs/pr/2", "a/b has no branch, tag or commit 'refs/pr/2'"),
        ("a/lora", "it has no config.json"),
        ("my model", "is not a folder, nor a hub name of the form owner/model"),
        ("https://huggingface.co/a/b", "is a URL"),
        ("a/b/c@main", "there is no model folder"),
    ],
)
def test_a_refusal_is_one_line_that_names_its_cause(name, message):
    with pytest.raises(SetupError) as raised:
        sources.find(name, "perplexity", "cpu")
    assert message in str(raised.value) and "\n" not in str(raised.value)


def test_offline_mode_is_named(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(SetupError, match="HF_HUB_OFFLINE"):
        sources.find("a/b", "perplexity", "cpu")
