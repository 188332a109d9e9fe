"""Preparing a checkpoint's tokenizer for the stages."""

import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from wayra.protocol.errors import SetupError
from wayra_core.building.sources import Source, json_object
from wayra_core.pipeline import tokens


def prepare(source: Source, out: Path, vocab_size: int | None) -> Tokenizer:
    """Save the checkpoint's tokenizer to `out`, set never to pad, cut or find special tokens."""
    path = source.folder / tokens.FILE
    try:
        # The file comes first: transformers rebuilds some tokenizers, with other ids.
        tokenizer = (
            Tokenizer.from_file(str(path)) if path.exists() else _auto(source).backend_tokenizer
        )
    except Exception as error:  # the tokenizers library raises nothing narrower
        reason = " ".join(str(error).split())
        for model in () if path.exists() else source.folder.glob("*.model"):
            reason = (
                f"transformers can't convert {model.name}; make one where the checkpoint's own "
                "tokenizer loads, with AutoTokenizer.from_pretrained(...).save_pretrained(...)"
            )
        raise SetupError(f"{source.name} has no usable {tokens.FILE}: {reason}") from None
    stored = json.loads(tokenizer.to_str()) | {"truncation": None, "padding": None}
    if not path.exists() and len(stored["model"]["vocab"]) <= len(stored["added_tokens"]) + 1:
        raise SetupError(f"{source.name} has no {tokens.FILE}")  # transformers made up an empty one
    if stored["model"]["type"] == "BPE":
        stored["model"]["dropout"] = None
    if stored["model"]["type"] == "Unigram":
        _hide_special_pieces(stored)
    (out / tokens.FILE).write_text(json.dumps(stored))
    tokenizer = tokens.load(out, vocab_size)
    own = tokenizer.get_vocab(with_added_tokens=False).values()
    if vocab_size and (largest := max(*own, *tokenizer.encode("").ids, 0)) >= vocab_size:
        raise SetupError(
            f"{source.name} has a tokenizer of {largest + 1} tokens and embeddings for {vocab_size}"
        )
    return tokenizer


def longest_input(source: Source) -> int | None:
    """Where transformers truncates, if the tokenizer's settings say."""
    given = settings(source)
    longest = given.get("model_max_length", given.get("max_len"))
    return int(longest) if isinstance(longest, int | float) and 4 <= longest < 2**31 else None


def language_model_fields(source: Source, tokenizer: Tokenizer, config: Any) -> dict[str, Any]:
    """Those of a `ModelSpec` that say what surrounds a text."""
    try:
        named = _auto(source)
    except Exception as error:  # a wrong field of its settings can raise any kind
        reason = " ".join(str(error).split())
        raise SetupError(
            f"transformers can't load the tokenizer of {source.name}: {reason}"
        ) from None
    prefix, template = _prefix(source, named, tokenizer, config), named.chat_template
    special = {name: each for name, each in named.special_tokens_map.items() if type(each) is str}
    return {
        "prefix_id": prefix,
        "prefix_contexts": tokenizer.encode("a").ids[:1] == [prefix],
        "chat_template": template.get("default") if isinstance(template, dict) else template,
        "special_tokens": special,
    }


def _prefix(source: Source, named: Any, tokenizer: Tokenizer, config: Any) -> int:
    """The token before a text: the tokenizer's BOS, else its EOS, else the model's."""
    spellings = [
        token + suffix
        for token in (named.bos_token, named.eos_token)
        if token
        for suffix in ("", tokens.HIDDEN)
    ]
    for found in (*map(tokenizer.token_to_id, spellings), config.bos_token_id, config.eos_token_id):
        if isinstance(found, int) and 0 <= found < config.vocab_size:
            return found
    raise SetupError(f"{source.name} has neither a BOS nor an EOS token to put before a text")


def _auto(source: Source) -> Any:
    import transformers

    given = settings(source)
    known = hasattr(transformers, str(given.get("tokenizer_class")).removesuffix("Fast"))
    own_code = "auto_map" in given and not known and (source.folder / tokens.FILE).exists()
    loader = transformers.PreTrainedTokenizerFast if own_code else transformers.AutoTokenizer
    return loader.from_pretrained(source.folder, trust_remote_code=False)


def settings(source: Source) -> dict[str, Any]:
    path = source.folder / "tokenizer_config.json"
    return json_object(path) if path.exists() else {}


def _hide_special_pieces(stored: dict[str, Any]) -> None:
    """A Unigram model holds "[SEP]" as a piece too, and would find it in a caller's text.

    Such a piece keeps its id under a name with a space, which no pre-tokenized text has.
    """
    pieces = stored["model"]["vocab"]
    for token in stored["added_tokens"]:
        if token["special"] and token["id"] < len(pieces):
            token["content"] = pieces[token["id"]][0] = token["content"] + tokens.HIDDEN
