"""A student gives the numbers of its format on every engine."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import students
import tiny
from stages import Stages
from wayra import SetupError
from wayra.protocol.buffers import Buffer
from wayra_core.arrays import positions_within
from wayra_core.building.recipe import Recipe
from wayra_core.engines.cuda.kernels import ngrams, patches
from wayra_core.students import blocks
from wayra_server.triton import plans
from wayra_server.triton.repository import build

DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"
PROSE = " ".join(tiny.CORPUS)
FAR = "".join(f"{n * n} " for n in range(600))
TEXTS = [*tiny.CORPUS[:3], "a", "\0" * 70, "x" * 64, "ñ" * 64 + "!", PROSE + FAR + PROSE + PROSE]
LONG = (PROSE + FAR) * 5


def built(folder, out, engine, task="perplexity", **options):
    others = frozenset({"perplexity", "nli"} - {task})
    build(Recipe({task: str(folder)}, others, engine, **options), out, compile_plans=False)
    return out


def laid_out(texts):
    buffer = Buffer.of([text.encode() for text in texts])
    found = blocks.Blocks.of(buffer.data, buffer.offsets)
    return found.values, positions_within(found.windows()[1]).astype(np.int32)


@given(st.lists(st.text("ab\0é🌬", min_size=1, max_size=200), min_size=1, max_size=5))
def test_the_rows_of_a_text_are_its_own(texts):
    expected = [students.table_rows(text.encode(), 9) for text in texts]
    np.testing.assert_array_equal(blocks.table_rows(*laid_out(texts), 9), np.concatenate(expected))


@pytest.mark.slow
@pytest.mark.parametrize("bits", [7, 20])
def test_the_kernels_rows(bits):
    arrays = laid_out([*TEXTS, LONG, *TEXTS])
    found = ngrams.table_rows(*(torch.from_numpy(each).to(DEVICE) for each in arrays), bits)
    np.testing.assert_array_equal(found.cpu().numpy(), blocks.table_rows(*arrays, bits))


@pytest.mark.parametrize("lengths", [[1], [3, 1, 9]])
def test_the_kernel_of_patches(lengths):
    torch.manual_seed(0)
    positions = torch.from_numpy(positions_within(np.array(lengths))).int()
    rows = torch.randint(99, (len(positions), 64, 6), dtype=torch.int32)
    given = [x.to(DEVICE) for x in (torch.randn(99, 16), rows, torch.randn(32, 768), positions)]
    found, expected = patches.patch_pairs(*given), patches.reference(*given)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "dtype", "bound"),
    [("cpu", "float32", 1e-4), ("cuda", "float32", 1e-4), ("cuda", "float16", 1e-2)],
)
def test_scores(student_folders, tmp_path, engine, dtype, bound):
    texts, folder = [*TEXTS, "", LONG], student_folders["perplexity"]
    stages = Stages(built(folder, tmp_path / "a", engine), "perplexity", dtype, DEVICE)
    found = stages(text=texts, unrepeated=True)
    for name, unrepeated in (("perplexity", False), ("unrepeated_perplexity", True)):
        expected = [students.log_perplexity(folder, text, unrepeated) for text in texts]
        np.testing.assert_allclose(np.log(found[name]), expected, atol=bound, rtol=0)
    folder = student_folders["number"]
    stages = Stages(built(folder, tmp_path / "b", engine, "classify"), "classify", dtype, DEVICE)
    expected = [students.value(folder, text) for text in TEXTS]
    np.testing.assert_allclose(stages(text=TEXTS)["scores"][:, 0], expected, atol=bound, rtol=0)


def test_scores_on_the_pytorch_runtime(student_folders, without_onnx, tmp_path):
    folder = student_folders["perplexity"]
    with without_onnx():
        stages = Stages(built(folder, tmp_path / "a", "cpu"), "perplexity")
        field = Stages(
            built(student_folders["number"], tmp_path / "b", "cpu", "classify"), "classify"
        )
    assert stages.spec.runtime == field.spec.runtime == "pytorch"
    texts = [*TEXTS, "", LONG]
    expected = [students.log_perplexity(folder, text) for text in texts]
    np.testing.assert_allclose(
        np.log(stages(text=texts)["perplexity"]), expected, atol=1e-4, rtol=0
    )
    expected = [students.value(student_folders["number"], text) for text in TEXTS]
    np.testing.assert_allclose(field(text=TEXTS)["scores"][:, 0], expected, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_tensorrt_compiles_its_graph(student_folders, tmp_path):
    import onnxruntime
    import tensorrt_rtx

    folder = student_folders["perplexity"]
    stages = Stages(out := built(folder, tmp_path, "tensorrt"), "perplexity")
    plans.add_plans(out, plans.Manifest.load(out), shutil.copyfile, tensorrt_rtx, "a GPU")
    assert (stages.folder / "model.plan").stat().st_size
    table = max(onnx.load(stages.folder / "model.onnx").graph.initializer, key=lambda t: t.dims[:])
    assert table.data_type == onnx.TensorProto.FLOAT16
    session = onnxruntime.InferenceSession(stages.folder / "model.onnx")
    found = stages(
        lambda rows: session.run(None, {name: rows[name] for name in stages.spec.inputs})[0],
        text=[*TEXTS, LONG],
    )
    expected = [students.log_perplexity(folder, text) for text in [*TEXTS, LONG]]
    np.testing.assert_allclose(np.log(found["perplexity"]), expected, atol=1e-2, rtol=0)


def edit_config(**changes):
    def edit(folder):
        stored = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(stored | changes))

    return edit


def edit_weights(change):
    def edit(folder):
        save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")

    return edit


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edit_config(format=2, wayra="9.0"), "format 2, from Wayra 9.0.*upgrade"),
        (edit_config(task="classify"), "a student for classify, not for perplexity"),
        (edit_config(labels=None), 'lacks "labels"'),
        (edit_weights(lambda w: w | {"table": w["table"][:-1]}), "damaged: a table of 1023 rows"),
        (edit_weights(lambda w: w | {"more": w["usual"]}), "damaged.*more"),
        (edit_weights(lambda w: w | {"usual": w["usual"] * np.nan}), "NaN.*in usual"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "damaged"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no weights"),
    ],
)
def test_a_damaged_folder_is_refused(tmp_path, damage, message):
    damage(folder := students.student("perplexity", tmp_path / "student"))
    with pytest.raises(SetupError, match=message):
        built(folder, tmp_path / "out", "cuda")


def test_it_has_no_window_to_set(student_folders, tmp_path):
    with pytest.raises(SetupError, match="--window does not apply"):
        built(student_folders["perplexity"], tmp_path, "cuda", windows={None: 64})
