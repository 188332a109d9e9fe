"""The word student's kernel against its plain reference, and against the trained network."""

import random
import tracemalloc

import numpy as np
import pytest
import torch

import tiny
import word_students
from wayra import SetupError
from wayra.protocol.buffers import Buffer
from wayra_core.students import format as f
from wayra_core.students import loading, reference, words
from wayra_core.students.word_student import WordStudent
from wayra_core.training.fitting import Trainer
from wayra_core.training.network import StudentNetwork, write_weights
from wayra_core.training.vocabulary import Vocabulary

SCORES_ALL = f.Coverage(languages=[], scripts=[], min_familiarity=0)


def awkward_texts():
    pick = random.Random(0)
    pieces = [" ", "  ", "\n", "a", "Río", "ção", "42", "?!", "x" * 17, "风", "\0", " the", " The"]
    texts = ["", "a", " ", " " * 50, "z" * 5000, "a b c " * 900, *tiny.CORPUS, ""]
    texts += ["".join(pick.choices(pieces, k=size)) for size in (3, 40, 700, 2500)]
    texts += [
        ("word " * 500)[:size] for size in range(words.CHUNK_BYTES - 1, words.CHUNK_BYTES + 2)
    ]
    return [text.encode() for text in texts] + [pick.randbytes(9000)]


def trained_on(texts):
    """An untrained network whose vocabulary knows these texts, with random values throughout."""
    torch.manual_seed(0)
    network = StudentNetwork(Vocabulary.of(Buffer.of(texts)), 2, min_count=2, dropout=0).eval()
    for parameter in network.parameters():
        parameter.data.normal_(0, 0.2)
    network.own_values.data[0] = 0
    return network


def test_words_are_cut_and_described_as_the_reference_says():
    texts = awkward_texts()
    read = words.read_all(Buffer.of(texts))
    expected = [word for text in texts for word in reference.describe(text)]
    assert read.keys.tolist() == [word.keys for word in expected]
    assert read.traits.tolist() == [word.traits for word in expected]
    lengths = [len(word) for text in texts for word in reference.cut(text)]
    assert read.ends.tolist() == np.cumsum(lengths).tolist()


def test_the_format_is_pinned():
    """Stored students are scored by this definition for good, so a change needs a new format."""
    text = "El  río, el río  y el río: 1952".encode()
    assert list(reference.cut(text))[:4] == [b"El", "  río".encode(), b",", b" el"]
    read = words.read_all(Buffer.of([text]))
    assert [key % 1000 for key in read.keys[-3].tolist()] == [254, 419, 766, 802, 295, 884, 735, 24]
    assert read.traits[-3].tolist() == [27, 259, 1651, 1771]
    student = WordStudent(word_students.weights("perplexity"), "perplexity", SCORES_ALL)
    np.testing.assert_allclose(
        student.sums(Buffer.of([text]))[0], [61.4426, 15.0027, 59.5862, 14.3407], rtol=1e-4
    )


def test_the_kernel_gives_the_references_sums_in_any_company():
    texts = awkward_texts()
    arrays = trained_on(texts).export()
    arrays["head_output"][:, :, f.WIDTH] = 50  # so that no sum is raised to zero
    student = WordStudent(arrays, "perplexity", SCORES_ALL)
    sums = student.sums(Buffer.of(texts))
    np.testing.assert_allclose(sums, [reference.sums(arrays, text) for text in texts], rtol=1e-4)
    assert (student.sums(Buffer.of(texts[::-1]))[::-1] == sums).all()


def test_the_exported_student_is_the_network_that_was_trained():
    texts = [text for text in awkward_texts() if text]
    network = trained_on(texts)
    arrays = network.export()
    network.classes = torch.from_numpy(network.vocabulary.classes(in_training=False))
    batch = Trainer(device=torch.device("cpu"), seed=0, quiet=True)._batch(texts)
    trained = batch.sum_by_text(network(batch)).detach().numpy()
    exported = np.array([reference.sums(arrays, text) for text in texts])
    word_counts = np.bincount(batch.text_of_word)[:, None]
    np.testing.assert_allclose(exported / word_counts, trained / word_counts, atol=0.02)


def test_a_key_is_counted_once_for_each_text_that_has_it():
    vocabulary = Vocabulary.of(Buffer.of([b" sol sol sol", b" sol mar", b" mar" + b" sol" * 90]))
    rows = [
        next(reference.describe(word)).keys[0] >> 32 - vocabulary.bits
        for word in (b" sol", b" mar")
    ]
    assert vocabulary.counts[rows].tolist() == [3, 2]


def test_repeating_a_text_leaves_its_unrepeated_sums_alone():
    student = WordStudent(word_students.weights("perplexity"), "perplexity", SCORES_ALL)
    text = b" " + word_students.KNOWN[0].encode()
    twice, often = student.sums(Buffer.of([text * 2, text * 3000]))
    assert often[1] > 1000 * twice[1] and often[2:].tolist() == twice[2:].tolist()


def test_a_long_text_takes_no_more_memory():
    student = WordStudent(word_students.weights("number"), "classify", SCORES_ALL)
    texts = Buffer.of([b"the wind comes down " * 500_000])
    student.sums(Buffer.of([b"compiled"]))
    tracemalloc.start()
    sums = student.sums(texts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sums[0, 1] == 2_000_001 and 0 < peak < 2**20


@pytest.mark.parametrize(
    ("text", "has_score"),
    [
        ("El viento baja de la cordillera por la tarde y enfría el valle.", True),
        ("cordillera tarde la El por valle baja enfría viento y de el la", True),
        ("El vxento bqja de la cordkllera pzr la tarde y enfrwa el vajle.", True),
        ("xkcd qwrt zzvb plmk jhgf dsaq wxcv bnml oiuy trez", True),
        ("El niÃ±o comiÃ³ mÃ¡s de lo que podÃ\xada en la cocina de su abuela.", True),
        ("12 + 34 = 46; 🌬️", True),
        ("Ayahuasca", True),
        (word_students.UNSEEN, False),
        ("风", False),
        ("Ветер дует", False),
        ("Der Wind kommt am Nachmittag von den Bergen herab und kühlt das Tal.", False),
        ("Le vent descend des montagnes dans l'après-midi et refroidit la vallée. " * 900, False),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_an_unseen_language_gets_no_score_but_garbled_text_does(tmp_path, text, has_score):
    student = loading.load(word_students.student("perplexity", tmp_path / "s"), "s")
    assert np.isfinite(student.sums(Buffer.of([text.encode()]))).tolist() == [[has_score] * 4]


def test_the_tables_rows_lie_within_cache_lines(tmp_path):
    student = loading.load(word_students.student("number", tmp_path / "s"), "s")
    assert student.weights.table.ctypes.data % 64 == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda arrays: arrays.pop("dense"),
        lambda arrays: arrays.update(table=arrays["table"][:1000]),
        lambda arrays: arrays.update(table=arrays["table"][:0]),
        lambda arrays: arrays.update(traits=arrays["traits"][:-1]),
        lambda arrays: arrays.update(head_hidden=arrays["head_hidden"][:1]),
        lambda arrays: arrays["scales"].fill(np.nan),
    ],
)
def test_damaged_weights_are_refused_before_the_kernel_reads_them(tmp_path, damage):
    folder = word_students.student("perplexity", tmp_path / "s")
    arrays = word_students.weights("perplexity")
    damage(arrays)
    write_weights(arrays, folder / f.WEIGHTS)
    with pytest.raises(SetupError, match=r"model\.safetensors of s is damaged"):
        loading.load(folder, "s")
