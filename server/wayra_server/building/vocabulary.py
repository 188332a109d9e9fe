"""Preparing a checkpoint's tokenizer for the stages."""

import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from wayra.protocol.errors import SetupError
from wayra_server.building.sources import Source
from wayra_server.pipeline import tokens

_HIDDEN = " (special)"


def prepare(source: Source, out: Path) -> Tokenizer:
    """Save the checkpoint's tokenizer to `out`, set never to pad, cut or find special tokens."""
    path = source.folder / tokens.FILE
    try:
        # The file comes first: transformers rebuilds some tokenizers, with other ids.
        tokenizer = (
            Tokenizer.from_file(str(path)) if path.exists() else _auto(source).backend_tokenizer
        )
    except Exception as error:  # the tokenizers library raises nothing narrower
        raise SetupError(f"{source.name} has no usable {tokens.FILE}: {error}") from None
    stored = json.loads(tokenizer.to_str()) | {"truncation": None, "padding": None}
    if not path.exists() and len(stored["model"]["vocab"]) <= len(stored["added_tokens"]) + 1:
        raise SetupError(f"{source.name} has no {tokens.FILE}")  # transformers made up an empty one
    if stored["model"]["type"] == "BPE":
        stored["model"]["dropout"] = None
    if stored["model"]["type"] == "Unigram":
        _hide_special_pieces(stored)
    (out / tokens.FILE).write_text(json.dumps(stored))
    return tokens.load(out)


def prefix(source: Source, tokenizer: Tokenizer, config: Any) -> int:
    """The token before a text: the tokenizer's BOS, else its EOS, else the model's."""
    named = _auto(source)
    spellings = [
        token + suffix
        for token in (named.bos_token, named.eos_token)
        if token
        for suffix in ("", _HIDDEN)
    ]
    for found in (*map(tokenizer.token_to_id, spellings), config.bos_token_id, config.eos_token_id):
        if isinstance(found, int) and 0 <= found < config.vocab_size:
            return found
    raise SetupError(f"{source.name} has neither a BOS nor an EOS token to put before a text")


def _auto(source: Source) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)


def _hide_special_pieces(stored: dict[str, Any]) -> None:
    """A Unigram model holds "[SEP]" as a piece too, and would find it in a caller's text.

    Such a piece keeps its id under a name with a space, which no pre-tokenized text has.
    """
    pieces = stored["model"]["vocab"]
    for token in stored["added_tokens"]:
        if token["special"] and token["id"] < len(pieces):
            token["content"] = pieces[token["id"]][0] = token["content"] + _HIDDEN
