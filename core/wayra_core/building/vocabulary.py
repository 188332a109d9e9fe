"""Prepares a model's tokenizer for scoring, and reads the tokenizer's settings.

Scoring uses only the `tokenizers` library, so a build saves one self-contained tokenizer.json.
Whatever else scoring must know, such as a chat template, is read here through transformers and
goes into the `ModelSpec`, which is the model's entry in the built folder's manifest. Builds of
checkpoints and of estimators call this, and so does a checker's training, which tokenizes alike.
"""

import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from wayra.protocol.errors import SetupError
from wayra_core.building.sources import Source
from wayra_core.building.sources.layout import read_json_object
from wayra_core.pipeline import tokens

_MIN_STATED_LENGTH, _MAX_STATED_LENGTH = 4, 2**31
"""A tokenizer's stated limit counts only within this range. One without a limit states 1e30."""


def save_tokenizer(source: Source, out: Path, vocab_size: int | None) -> Tokenizer:
    """Save the model's tokenizer into the folder `out`, and return it as scoring will load it.

    The result never pads, truncates or drops merges at random, and it reads a special token's
    spelling in a text as ordinary text. `vocab_size` is the number of the model's embeddings, or
    None if that is unknown.

    Raises:
        SetupError: There is no usable tokenizer, or it gives ids that have no embedding.
    """
    definition = _read_definition(source)
    definition["truncation"] = None
    definition["padding"] = None
    if definition["model"]["type"] == "BPE":
        definition["model"]["dropout"] = None
    if definition["model"]["type"] == "Unigram":
        _hide_special_pieces(definition)
    (out / tokens.TOKENIZER_FILE).write_text(json.dumps(definition))

    tokenizer = tokens.load(out, vocab_size)
    if vocab_size:
        _check_ids_have_embeddings(source, tokenizer, vocab_size)
    return tokenizer


def read_tokenizer_config(source: Source) -> dict[str, Any]:
    """Read the model's tokenizer_config.json, or return no settings if it has none."""
    path = source.folder / "tokenizer_config.json"
    return read_json_object(path) if path.exists() else {}


def max_input_tokens(source: Source) -> int | None:
    """Return the length at which transformers truncates a text, if the tokenizer states one."""
    tokenizer_config = read_tokenizer_config(source)
    length = tokenizer_config.get("model_max_length", tokenizer_config.get("max_len"))
    if isinstance(length, int | float) and _MIN_STATED_LENGTH <= length < _MAX_STATED_LENGTH:
        return int(length)
    return None


def language_model_fields(source: Source, tokenizer: Tokenizer, config: Any) -> dict[str, Any]:
    """Return the fields of a `ModelSpec` that say which tokens surround a text or a chat.

    `tokenizer` comes from `save_tokenizer`, and `config` is the model's transformers config.
    """
    try:
        auto_tokenizer = _load_through_transformers(source)
    except Exception as error:  # a wrong field of its settings can raise any kind
        raise SetupError(
            f"transformers can't load the tokenizer of {source.name}: {_one_line(error)}"
        ) from None
    prefix_id = _find_prefix_id(source, auto_tokenizer, tokenizer, config)
    tokenizer_adds_prefix = tokenizer.encode("a").ids[:1] == [prefix_id]
    chat_template = auto_tokenizer.chat_template
    if isinstance(chat_template, dict):  # the checkpoint has several, by name
        chat_template = chat_template.get("default")
    special_tokens = {
        role: token
        for role, token in auto_tokenizer.special_tokens_map.items()
        if type(token) is str
    }
    return {
        "prefix_id": prefix_id,
        "prefix_contexts": tokenizer_adds_prefix,
        "chat_template": chat_template,
        "special_tokens": special_tokens,
    }


def _read_definition(source: Source) -> dict[str, Any]:
    """Return the contents of the model's tokenizer.json, or of one converted from other files."""
    path = source.folder / tokens.TOKENIZER_FILE
    # The file is preferred, because transformers rebuilds some tokenizers with other ids.
    if not path.exists():
        return _convert_slow_tokenizer(source)
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the tokenizers library raises nothing narrower
        raise _unusable_tokenizer(source, _one_line(error)) from None
    return dict(json.loads(tokenizer.to_str()))


def _convert_slow_tokenizer(source: Source) -> dict[str, Any]:
    """Have transformers make a tokenizer.json from a SentencePiece model or a vocabulary file."""
    try:
        tokenizer = _load_through_transformers(source).backend_tokenizer
    except Exception as error:  # the tokenizers library raises nothing narrower
        reason = _one_line(error)
        if sentencepiece_models := list(source.folder.glob("*.model")):
            reason = (
                f"transformers can't convert {sentencepiece_models[-1].name}; make one where the "
                "checkpoint's own tokenizer loads, with "
                "AutoTokenizer.from_pretrained(...).save_pretrained(...)"
            )
        raise _unusable_tokenizer(source, reason) from None
    definition: dict[str, Any] = json.loads(tokenizer.to_str())
    # With no files to convert, transformers makes up a tokenizer of little but special tokens.
    if len(definition["model"]["vocab"]) <= len(definition["added_tokens"]) + 1:
        raise SetupError(f"{source.name} has no {tokens.TOKENIZER_FILE}")
    return definition


def _load_through_transformers(source: Source) -> Any:
    """Load the tokenizer as transformers does, but without running any code of the checkpoint's."""
    import transformers  # slow to import, and an estimator's tokenizer seldom needs it

    tokenizer_config = read_tokenizer_config(source)
    class_name = str(tokenizer_config.get("tokenizer_class")).removesuffix("Fast")
    has_custom_class = "auto_map" in tokenizer_config and not hasattr(transformers, class_name)
    loader: Any = transformers.AutoTokenizer
    if has_custom_class and (source.folder / tokens.TOKENIZER_FILE).exists():
        loader = transformers.PreTrainedTokenizerFast
    return loader.from_pretrained(source.folder, trust_remote_code=False)


def _hide_special_pieces(definition: dict[str, Any]) -> None:
    """Rename the special tokens of a Unigram tokenizer, so that no caller's text can spell one.

    A Unigram model holds a token such as "[SEP]" as an ordinary piece too, and would find it in a
    text. The piece keeps its id, under a name with a space, which no pre-tokenized text has.
    """
    pieces = definition["model"]["vocab"]  # each is [spelling, score], and its index is its id
    for token in definition["added_tokens"]:
        if token["special"] and token["id"] < len(pieces):
            token["content"] += tokens.SPECIAL_PIECE_SUFFIX
            pieces[token["id"]][0] = token["content"]


def _check_ids_have_embeddings(source: Source, tokenizer: Tokenizer, vocab_size: int) -> None:
    """Refuse a tokenizer that can give an id beyond the model's embeddings.

    Added tokens need no check, since one that has no embedding is never produced from a text.
    """
    vocabulary_ids = tokenizer.get_vocab(with_added_tokens=False).values()
    ids_around_every_text = tokenizer.encode("").ids
    largest_id = max(*vocabulary_ids, *ids_around_every_text, 0)
    if largest_id >= vocab_size:
        raise SetupError(
            f"{source.name} has a tokenizer of {largest_id + 1} tokens and embeddings for "
            f"{vocab_size}"
        )


def _find_prefix_id(source: Source, auto_tokenizer: Any, tokenizer: Tokenizer, config: Any) -> int:
    """Choose the token that goes before a text, from which the text's first token is predicted.

    It is the tokenizer's BOS token, or else its EOS token, or else one that config.json names.
    """
    candidates = []
    for token in (auto_tokenizer.bos_token, auto_tokenizer.eos_token):
        if token:
            candidates.append(tokenizer.token_to_id(token))
            candidates.append(
                tokenizer.token_to_id(token + tokens.SPECIAL_PIECE_SUFFIX)
            )  # if it was renamed
    candidates += [config.bos_token_id, config.eos_token_id]
    for token_id in candidates:
        if isinstance(token_id, int) and 0 <= token_id < config.vocab_size:
            return token_id
    raise SetupError(f"{source.name} has neither a BOS nor an EOS token to put before a text")


def _unusable_tokenizer(source: Source, reason: str) -> SetupError:
    return SetupError(f"{source.name} has no usable {tokens.TOKENIZER_FILE}: {reason}")


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
