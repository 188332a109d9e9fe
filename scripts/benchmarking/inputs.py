"""Reads the texts and pairs that the benchmark scores, from the user's JSON Lines files."""

import itertools
import json
import random
import sys
from pathlib import Path
from typing import Any

from wayra_core.text.sentences import sentence_spans

Pair = tuple[str, str]
"""An input to an NLI model: a premise and a hypothesis."""

_PAIRS_PER_TEXT = 10


def read_texts(path: Path | None, limit: int | None) -> list[str]:
    """Return the first `limit` texts of a file, or none if there is no file."""
    if path is None:
        return []
    return [text for (text,) in _read_fields(path, ["text"], limit)]


def read_pairs(path: Path | None, text_limit: int | None) -> list[Pair]:
    """Return a file's pairs in a fixed random order, or none if there is no file.

    Pairs are far shorter than texts, so ten are read for each text that `text_limit` allows.
    """
    if path is None:
        return []
    limit = None if text_limit is None else _PAIRS_PER_TEXT * text_limit
    pairs = _read_fields(path, ["premise", "hypothesis"], limit)
    # Wayra tokenizes a premise only once if it repeats within a request. Data sets list the pairs
    # of one premise together, which would flatter Wayra.
    random.Random(0).shuffle(pairs)
    return pairs


def cut_sentences(texts: list[str], count: int) -> list[str]:
    """Return `count` sentences of the texts, starting over if the texts have too few."""
    sentences = [text[start:end] for text in texts for start, end in sentence_spans(text)]
    return list(itertools.islice(itertools.cycle(sentences), count))


def _read_fields(path: Path, fields: list[str], limit: int | None) -> list[Any]:
    """Return a tuple of `fields` for each of the first `limit` rows, or exit if the file is bad."""
    rows = []
    with path.open(encoding="utf-8-sig") as file:
        lines = (line for line in file if line.strip())
        try:
            for line in itertools.islice(lines, limit):
                record = json.loads(line)
                rows.append(tuple(record[field] for field in fields))
        except (ValueError, KeyError, TypeError) as error:
            sys.exit(
                f"{path} must be JSON Lines with {' and '.join(fields)} in each row: {error!r}"
            )
    if not rows:
        sys.exit(f"{path} has no rows")
    return rows
