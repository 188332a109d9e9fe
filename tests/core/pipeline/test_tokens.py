"""A long text is tokenized in pieces, and gets the ids and spans that it has as a whole."""

import functools
import random

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers

import tiny
from wayra_core.pipeline import long_text, tokens

REAL = (
    "HuggingFaceTB/SmolLM2-135M",
    "cross-encoder/nli-MiniLM2-L6-H768",
    "cross-encoder/nli-deberta-v3-xsmall",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
)
RUNS = (" ", "\n", "a", "1", "12345", "=", "\u0301", "🌬️", "漢字", " \t", "'s", "ab ", "\0", "é")


@functools.cache
def load(name):
    tokenizer = Tokenizer.from_file(
        hf_hub_download(REAL[0] if "/" not in name else name, "tokenizer.json")
    )
    if name == "digit triples":  # as Llama 3 cuts
        triples = pre_tokenizers.Split(Regex(r"\p{N}{1,3}"), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([triples, tokenizer.pre_tokenizer[1]])
    if name == "one word":  # as Llama 2 has it
        tokenizer.normalizer = normalizers.Prepend(" ")
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(False, use_regex=False)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def random_text(rng):
    def stretch():
        if rng.random() < 0.5:
            return " ".join(rng.choices(tiny.CORPUS, k=rng.randrange(40)))
        return rng.choice(RUNS) * rng.choice([1, 7, 100, 1000, 3001, 9000])

    return "".join(stretch() for _ in range(rng.randrange(12)))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*REAL, "digit triples", "one word"])
@pytest.mark.parametrize("seed", [0, 1, 27, 216])
def test_pieces_give_the_tokens_of_the_whole(monkeypatch, name, seed):
    monkeypatch.setattr(tokens, "MAX_CHARACTERS_PER_BATCH", 5000)
    monkeypatch.setattr(long_text, "_PIECE_CHARACTERS", 5000)
    rng, tokenizer = random.Random(seed), load(name)
    texts = [random_text(rng), "", "a", random_text(rng), random_text(rng)]
    whole = tokenizer.encode_batch(texts, add_special_tokens=False)
    encoded = tokens.encode(tokenizer, texts, spans=True)
    assert encoded.lengths.tolist() == list(map(len, whole))
    assert encoded.ids.tolist() == [token for encoding in whole for token in encoding.ids]
    assert encoded.spans.tolist() == [list(span) for encoding in whole for span in encoding.offsets]
    assert np.array_equal(tokens.encode(tokenizer, texts).ids, encoded.ids)


@pytest.mark.parametrize("name", [REAL[0], "digit triples", "one word"])
@pytest.mark.parametrize("run", [tiny.CORPUS[0], *RUNS])
def test_no_piece_grows(monkeypatch, name, run):
    monkeypatch.setattr(long_text, "_PIECE_CHARACTERS", 8000)
    pieces = long_text.encode_in_pieces(load(name), run * (30_000 // len(run)))
    assert {piece.end - piece.start for piece, _ in pieces} == {8000}
