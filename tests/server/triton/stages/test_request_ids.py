"""A stage's answer for another request is never taken, on any route.

These stages do on demand what Triton does after a stall: they give the answer before last,
or one that is read from memory which has since been put to another use.
"""

import shutil
import sys

import numpy as np
import pytest
import tritonclient.grpc as triton

from plain_triton import plain_triton
from servers import Server
from wayra import InputError, ServerError, WayraClient

LATE = """
import pathlib
import triton_python_backend_utils as triton
from wayra_server.backend import {stage}

flag = pathlib.Path({flag!r})
garbled, failing = flag.with_suffix(".garbled"), flag.with_suffix(".failing")
GARBLED = dict(
    name=lambda name, array: {{"x": array}},
    missing=lambda name, array: {{}},
    shape=lambda name, array: {{name: array[..., :1]}},
    dtype=lambda name, array: {{name: array.astype("int8")}},
    values=lambda name, array: {{name: array * 0 + 2**30}},
)

class TritonPythonModel({stage}):
    def late(self, make, *arguments):
        if flag.exists():
            flag.unlink()
        else:
            self.last = make, arguments
        return self.last[0](*self.last[1])

    def execute(self, requests):
        if failing.exists() and (left := int(failing.read_text())):
            failing.write_text(str(left - 1))
            raise RuntimeError("no room")
        return super().execute(requests)

    def answer(self, request_id, outputs):
        if garbled.exists():
            fault, name = garbled.read_text().split()
            garbled.unlink()
            tensors = outputs | self.identifying_outputs(request_id, outputs)
            tensors |= GARBLED[fault](name, tensors.pop(name))
            copies = [triton.Tensor(name, array.copy()) for name, array in tensors.items()]
            return triton.InferenceResponse(copies)
        return self.late(super().answer, request_id, {{n: a.copy() for n, a in outputs.items()}})

    def failure(self, *arguments):
        return self.late(super().failure, *arguments)
"""
FAULTS = ("name", "missing", "shape", "dtype", "values")
SIZES = {"ensemble": 20, "sliced": 30_000}


@pytest.fixture(scope="module")
def folder(built, tmp_path_factory):
    folder = shutil.copytree(built("llama"), tmp_path_factory.mktemp("late") / "copy")
    for stage in ("tokenize", "forward", "reduce", "sliced"):
        code = LATE.format(stage=stage.title(), flag=str(folder.parent / stage))
        (folder / f"perplexity_{stage}/1/model.py").write_text(code)
    return folder


@pytest.fixture(scope="module")
def plain(folder):
    with plain_triton(folder) as running:
        yield running


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "stage"),
    [
        *(("ensemble", stage) for stage in ("tokenize", "forward", "reduce")),
        *(("sliced", stage) for stage in ("forward", "sliced")),
    ],
)
def test_a_late_answer_is_retried_unseen(plain, folder, client, route, stage):
    ours = WayraClient(plain.url)
    first, second = (f"{number} " * SIZES[route] for number in range(2))
    ours.perplexity(first)
    (folder.parent / stage).touch()
    assert ours.perplexity(second) == pytest.approx(client.perplexity(second), rel=1e-5)
    assert not (folder.parent / stage).exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "stage", "fault", "tensor"),
    [
        *(("ensemble", "tokenize", fault, "input_ids") for fault in FAULTS),
        *(("ensemble", "tokenize", fault, "layout") for fault in FAULTS),
        *(("ensemble", "tokenize", fault, "picks") for fault in ("name", "dtype", "values")),
        *((route, "forward", fault, "log_probabilities") for route in SIZES for fault in FAULTS),
        *(("ensemble", "reduce", fault, "perplexity") for fault in FAULTS[:2]),
        *(("sliced", "sliced", fault, "perplexity") for fault in FAULTS[:2]),
    ],
)
def test_a_garbled_answer_is_retried_unseen(plain, folder, client, route, stage, fault, tensor):
    text, flag = "1 " * SIZES[route], folder.parent / f"{stage}.garbled"
    flag.write_text(f"{fault} {tensor}")
    found = WayraClient(plain.url).perplexity(text)
    assert found == pytest.approx(client.perplexity(text), rel=1e-5) and not flag.exists()


@pytest.mark.parametrize(("route", "stage"), [("ensemble", "tokenize"), ("sliced", "forward")])
def test_an_internal_error_is_believed_the_fourth_time(plain, folder, client, route, stage):
    text, left = "1 " * SIZES[route], folder.parent / f"{stage}.failing"
    left.write_text("3")
    assert WayraClient(plain.url).perplexity(text) == pytest.approx(client.perplexity(text))
    left.write_text("4")
    with pytest.raises(ServerError, match="no room"):
        WayraClient(plain.url).perplexity(text)
    assert left.read_text() == "0"


def test_a_late_refusal_rejects_no_text_of_the_next_caller(plain, folder):
    text = triton.InferInput("text", [1], "BYTES").set_data_from_numpy(np.array([b"\xff"], object))
    with pytest.raises(triton.InferenceServerException, match="index 0: the text is not valid"):
        triton.InferenceServerClient(plain.url).infer("perplexity", [text])
    (folder.parent / "tokenize").touch()
    assert WayraClient(plain.url).perplexity("a") > 0
    with pytest.raises(InputError, match=r"^stride must"):
        WayraClient(plain.url).perplexity("a", stride=10**6)


def test_a_stock_client_can_check_for_itself(plain, folder):
    text = triton.InferInput("text", [1], "BYTES").set_data_from_numpy(np.array([b"a"], object))

    def named(request_id):
        result = triton.InferenceServerClient(plain.url).infer(
            "perplexity", [text], request_id=request_id
        )
        return result.as_numpy("request_id")[0]

    assert named("one") == b"one"
    (folder.parent / "reduce").touch()
    assert named("two") == b"one"


@pytest.mark.slow
def test_late_records_of_a_direct_model(built, client, tmp_path):
    folder = shutil.copytree(built("llama"), tmp_path / "copy")
    late = f"""
import pathlib
from wayra_server.triton.stages import direct
own, seen, flag = direct._response, [], pathlib.Path({str(tmp_path / "late")!r})
def records(*arguments):
    seen.append(arguments)
    return own(*seen[-1 - flag.exists()])
direct._response = records
class TritonPythonModel(direct.Direct): pass
"""
    code = (
        "from wayra_server.triton import config_files; from wayra.cli import main\n"
        "def create(folder, text, own=config_files.create):\n"
        "    own(folder, text)\n"
        "    if folder.name == 'perplexity_direct':\n"
        f"        (folder / '1/model.py').write_text({late!r})\n"
        "config_files.create = create; main()"
    )
    options = {"program": [sys.executable, "-c", code], "env": {"WAYRA_DIRECT": "1"}}
    with Server("--repository", folder, **options) as server, WayraClient(server.url) as ours:
        ours.perplexity("0 0 0")
        (tmp_path / "late").touch()
        assert ours.perplexity("1 1 1") == pytest.approx(client.perplexity("1 1 1"), rel=1e-5)
