"""Looking words up gives the tokenizer's own ids."""

import sys

import pytest
from huggingface_hub import hf_hub_download
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers

import tiny
from wayra_core.pipeline import tokens
from wayra_core.pipeline.word_lookup import WordLookup, supports_lookup

SPACES = [*filter(str.isspace, map(chr, range(sys.maxunicode))), "\u180e", "\u200b", "\ufeff"]
PIECES = [*SPACES, *".,!'\0", "  ", "'re", "'s", "'l", "dog", " the", "é", "\u0301", "42", "<mask>"]
PIECES += [*"-_<\xd7Àß\u07ff\u0338\u212a", " responsibilities", " telecommunications", " " * 30]
PIECES += ["[unused1]", "[unused", "|||EMAIL_ADDRESS|||", "[MASK]"]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join)


@pytest.fixture(
    scope="module", params=["cross-encoder/nli-MiniLM2-L6-H768", "answerdotai/ModernBERT-base"]
)
def encoders(request):
    tokenizer = Tokenizer.from_file(hf_hub_download(request.param, tokens.TOKENIZER_FILE))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    tokenizer.post_processor = None  # which may trim the spaces off spans
    assert supports_lookup(tokenizer)
    return tokenizer, WordLookup(tokenizer)


@settings(max_examples=500)
@example([])
@example(tiny.CORPUS)
@example([f"a{one}{two}'re!{one} b.{two}" for one in SPACES for two in SPACES])
@given(st.lists(TEXTS, max_size=9))
def test_the_ids_are_the_same(encoders, texts):
    tokenizer, lookup = encoders
    texts = [*texts, " the" * (100 + 4 * sum(map(len, texts)))]  # so that words are looked up
    encoded, expected = lookup(texts), tokens.encode(tokenizer, texts)
    assert encoded.ids.tolist() == expected.ids.tolist()
    assert encoded.lengths.tolist() == expected.lengths.tolist()


@settings(max_examples=500)
@example("", "")
@example("a", "El ni\u00f1o 🌬 vio\n\n  e\u0301l")
@given(TEXTS, TEXTS)
def test_a_pair_has_the_same_ids_and_spans(encoders, one, two):
    tokenizer, lookup = encoders
    one += " the" * (100 + 4 * len(one + two))
    first, second = lookup.encode_pair(one, two)
    expected = tokens.encode(tokenizer, [two], spans=True)
    assert first.ids.tolist() == tokens.encode(tokenizer, [one]).ids.tolist()
    assert second.ids.tolist() == expected.ids.tolist()
    assert second.spans.tolist() == expected.spans.tolist()


def test_texts_of_unknown_words_go_to_the_tokenizer_whole(encoders, monkeypatch):
    tokenizer, lookup = encoders
    texts = [f"{n}5 {n}25 {n}75" for n in range(5000)]
    batches = []

    def recording_encode(tokenizer, batch):
        batches.append(batch)
        return tokens.encode(tokenizer, batch)

    monkeypatch.setattr("wayra_core.pipeline.word_lookup.encode", recording_encode)
    assert lookup(texts).ids.tolist() == tokens.encode(tokenizer, texts).ids.tolist()
    assert batches == [texts]


@pytest.mark.parametrize("text", ["New York", "New Yor\u212a", "New  York"])
def test_an_added_token_may_lie_across_words(text):
    tokenizer = tiny.tokenizer("roberta")
    tokenizer.normalizer, tokenizer.encode_special_tokens = normalizers.NFC(), True
    tokenizer.add_tokens(["New York", "New YorK", "  "])
    texts = [f"in {text} now", " a" * 400]
    assert WordLookup(tokenizer)(texts).ids.tolist() == tokens.encode(tokenizer, texts).ids.tolist()


@pytest.mark.parametrize(
    "change",
    [
        lambda tokenizer: tokenizer.add_tokens([AddedToken("York", lstrip=True)]),
        lambda tokenizer: setattr(tokenizer, "normalizer", normalizers.Strip()),
        lambda tokenizer: setattr(tokenizer, "pre_tokenizer", pre_tokenizers.Metaspace()),
        lambda tokenizer: setattr(tokenizer.pre_tokenizer, "add_prefix_space", True),
        lambda tokenizer: setattr(tokenizer.pre_tokenizer, "use_regex", False),
    ],
)
def test_a_tokenizer_that_may_read_across_words_is_left_alone(change):
    tokenizer = tiny.tokenizer("roberta")
    assert supports_lookup(tokenizer)
    change(tokenizer)
    assert not supports_lookup(tokenizer)
