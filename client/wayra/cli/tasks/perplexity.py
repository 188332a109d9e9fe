"""What is particular to `wayra score`, which adds each text's perplexity to its row."""

import argparse
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from wayra.cli import files, signals
from wayra.cli.tasks.base import TaskCommand, chosen_field, zip_columns
from wayra.protocol import chat, perplexity
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Tensors
from wayra.terminal import counted

if TYPE_CHECKING:
    from wayra.corpus.read.rows import Rows
    from wayra.corpus.signals.columns import Signals

_TEXTS_INSPECTED = 32
"""How many of the first texts decide whether a corpus holds chats."""


class ScoreCommand(TaskCommand):
    """The options, output fields and summary of `wayra score`."""

    name = "score"
    about = "add each text's perplexity to its row"
    schema = perplexity.SCHEMA
    prefix_example = "new_"

    @classmethod
    def add_field_arguments(cls, group: argparse._ArgumentGroup) -> None:
        files.add_field(group, "text")
        files.add_field(group, "context", "read before the text, not scored")
        group.add_argument(
            "--context-separator",
            type=_unescape,
            default="",
            metavar="TEXT",
            help=r"put between it and the text, such as ' ' or '\n' (default: nothing)",
        )
        group.add_argument("--whole-files", action="store_true", help="each file is one text")

    @classmethod
    def add_scoring_arguments(cls, group: argparse._ArgumentGroup) -> None:
        cls.add_option(group, "stride")
        cls.add_option(group, "max_tokens")
        group.add_argument(
            "--signals",
            action="store_true",
            help="also add the fields of `wayra signals`, and unrepeated_perplexity",
        )
        signals.add_options(group)

    def __init__(self, args: argparse.Namespace) -> None:
        self.fields = {"text": chosen_field(args, "text")}
        if args.context_field is not None:
            self.fields["context"] = chosen_field(args, "context")
        elif args.context_separator:
            raise InputError("--context-separator needs --context-field")
        self.options = {
            "stride": args.stride,
            "max_tokens": args.max_tokens,
            "unrepeated": args.signals,
            "chat": False,
        }
        self._separator: str = args.context_separator
        self._signals = signals.signals_from_args(args) if args.signals else None

    def settings(self) -> dict[str, object]:
        settings = {"--stride": self.options["stride"], "--max-tokens": self.options["max_tokens"]}
        if self._separator:
            settings["--context-separator"] = repr(self._separator)
        return settings

    def signals(self) -> "Signals | None":
        return self._signals

    def learn_from(self, rows: "Rows") -> bool:
        """Score every row as a chat if most of the first texts are lists of messages."""
        texts = list(islice(self._nonempty_texts(rows), _TEXTS_INSPECTED))
        self.options["chat"] = 2 * sum(map(chat.is_chat, texts)) > len(texts)
        return bool(texts)

    def _nonempty_texts(self, rows: "Rows") -> Iterator[Any]:
        """Read a few rows at a time, since a batch may have many thousands."""
        from wayra.corpus.read.fields import ABSENT

        for start in range(0, len(rows), _TEXTS_INSPECTED):
            few_rows = rows.pick(slice(start, start + _TEXTS_INSPECTED))
            for text in few_rows.values(self.fields["text"]):
                if text and text is not ABSENT:
                    yield text

    def items(self, rows: "Rows") -> Iterable[Any]:
        columns = [rows.values(field) for field in self.fields.values()]
        if self.options["chat"]:
            columns[0] = list(map(chat.as_json, columns[0]))
        if self._separator:
            columns[1] = [
                context + self._separator if context and type(context) is str else context
                for context in columns[1]
            ]
        return zip_columns(columns)

    def columns(self, results: Tensors, labels: list[str]) -> dict[str, Any]:
        import pyarrow as pa

        names = [*perplexity.RESULT_FIELDS]
        if self.options["unrepeated"]:
            names.append("unrepeated_perplexity")
        # `from_pandas` is Arrow's name for reading NaN as null.
        return {name: pa.array(results[name], from_pandas=True) for name in names}

    def counts(self, results: Tensors, labels: list[str]) -> dict[str, float]:
        has_score = np.isfinite(results["perplexity"])
        tokens = results["n_tokens"][has_score]
        loss = float(tokens @ np.log(results["perplexity"][has_score]))
        return {"tokens": int(tokens.sum()), "loss": loss}

    def summary(self, counts: Mapping[str, float]) -> str:
        if not counts["tokens"]:
            return "no tokens"
        corpus_perplexity = math.exp(counts["loss"] / counts["tokens"])
        return f"{counted(counts['tokens'], 'token')}, corpus perplexity {corpus_perplexity:,.2f}"


def _unescape(text: str) -> str:
    r"""Read `\n`, `\t` and `\\`, which a shell passes on as they are typed."""
    characters = {"n": "\n", "t": "\t", "\\": "\\"}
    return re.sub(r"\\([nt\\])", lambda match: characters[match[1]], text)
