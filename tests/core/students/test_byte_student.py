"""The reader of format 1 gives the numbers of that format's definition, in bounded memory."""

import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import students
import tiny
from wayra import SetupError, WayraClient
from wayra.protocol.buffers import Buffer
from wayra_core.building.recipe import Recipe
from wayra_core.students import loading
from wayra_server.triton.repository import build

PROSE = " ".join(tiny.CORPUS)
FAR = "".join(f"{n * n} " for n in range(600))
TEXTS = [*tiny.CORPUS[:3], "a", "", "\0" * 70, "x" * 64, "ñ" * 64 + "!", PROSE + FAR + PROSE * 2]
LONG = (PROSE + FAR) * 5


def assert_sums_as_defined(folder, texts):
    found = loading.load(folder, "it").sums(Buffer.of([text.encode() for text in texts]))
    expected = [students.sums(folder, text) for text in texts]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", ["perplexity", "number"])
def test_sums(student_folders, kind):
    assert_sums_as_defined(student_folders[kind], [*TEXTS, LONG, *TEXTS])
    assert_sums_as_defined(student_folders[kind], [""])


@settings(max_examples=20, deadline=None)
@given(st.lists(st.text("ab\0é🌬", max_size=200), min_size=1, max_size=5))
def test_the_sums_of_a_text_are_its_own(student_folders, texts):
    assert_sums_as_defined(student_folders["perplexity"], texts)


@pytest.mark.parametrize("texts", [[LONG.encode() * 30], [b"a"] * 10_000], ids=["long", "many"])
def test_its_memory_is_bounded(student_folders, texts):
    student, buffer = loading.load(student_folders["perplexity"], "it"), Buffer.of(texts)
    tracemalloc.start()
    student.sums(buffer)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 40 * 2**20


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
        (edit_config(format=99, wayra="9.0"), "format 99, from Wayra 9.0.*upgrade"),
        (edit_config(task="classify"), "a student for classify, not for perplexity"),
        (edit_config(labels=["quality"]), "labels .* don't suit perplexity"),
        (edit_weights(lambda w: {"table": w["table"]}), "damaged: it lacks 'patch.weight'"),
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
        WayraClient.in_process(perplexity=folder)


def test_it_has_no_window_to_set(student_folders, tmp_path):
    models = {"perplexity": str(student_folders["perplexity"])}
    with pytest.raises(SetupError, match="--window does not apply"):
        build(Recipe(models, frozenset({"nli", "grounding"}), windows={None: 64}), tmp_path)
