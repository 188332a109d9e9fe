"""What is particular to `wayra score`, which adds each text's perplexity to its row.

A context is text that the model reads first but does not score, such as an instruction. A chat is a
list of messages, of which the assistant's are scored. The shared runner in `cli/score.py` reads the
rows, has them scored, and writes them with the fields that `columns` makes. It sums `counts` over
the whole job, and gives the sums to `summary`.
"""

import argparse
import math
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from wayra.cli import files, signals
from wayra.cli.tasks.base import UNSCORED, TaskCommand, chosen_field
from wayra.protocol import chat, perplexity
from wayra.protocol.errors import InputError
from wayra.protocol.info import ModelInfo
from wayra.protocol.schema import Tensors
from wayra.terminal import counted, note

if TYPE_CHECKING:
    from wayra.corpus.read.rows import Rows
    from wayra.corpus.signals.columns import Signals


class ScoreCommand(TaskCommand):
    """The options, output fields and summary of `wayra score`."""

    name = "score"
    about = "add each text's perplexity to its row"
    schema = perplexity.SCHEMA
    prefix_example = "new_"

    @classmethod
    def add_field_arguments(cls, group: argparse._ArgumentGroup) -> None:
        files.add_field(group, "text")
        group.add_argument(
            "--context-field",
            action="append",
            metavar="FIELD",
            help="read before the text, not scored; repeat it to join several fields",
        )
        group.add_argument(
            "--context-separator",
            type=_unescape,
            metavar="TEXT",
            help=r"put after each, such as ' ' or '\n' (default: '\n' between fields, and nothing "
            "before the text)",
        )
        group.add_argument("--whole-files", action="store_true", help="each file is one text")

    @classmethod
    def add_scoring_arguments(cls, group: argparse._ArgumentGroup) -> None:
        cls.add_option(group, "stride")
        cls.add_option(group, "max_tokens")
        group.add_argument(
            "--ifd",
            action="store_true",
            help="also add ifd, the instruction-following difficulty of a chat or of a text after "
            "--context-field",
        )
        group.add_argument(
            "--signals",
            action="store_true",
            help="also add the fields of `wayra signals`, and unrepeated_perplexity",
        )
        signals.add_options(group)

    def __init__(self, args: argparse.Namespace) -> None:
        from wayra.corpus.read.fields import Field

        self._context_fields = [Field(path, "--context-field") for path in args.context_field or ()]
        if args.context_separator and not self._context_fields:
            raise InputError("--context-separator needs --context-field")
        self.fields = {"text": chosen_field(args, "text")}
        self.fields |= {f"context {n}": field for n, field in enumerate(self._context_fields)}
        self.options = {
            "stride": args.stride,
            "max_tokens": args.max_tokens,
            "unrepeated": args.signals,
            "ifd": args.ifd,
        }
        self._after_context: str = args.context_separator or ""
        self._between_contexts = "\n" if args.context_separator is None else self._after_context
        self._signals = signals.signals_from_args(args) if args.signals else None
        self._has_noted_missing_user = False
        self._must_begin_with_chats = args.ifd and not self._context_fields

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the texts in each item. A row's context fields are joined into one."""
        return ("text", "context") if self._context_fields else ("text",)

    def settings(self) -> dict[str, object]:
        """Return the flags that change the output, which a resumed job must repeat."""
        settings = {"--stride": self.options["stride"], "--max-tokens": self.options["max_tokens"]}
        if self.options["ifd"]:
            settings["--ifd"] = True
        if self._after_context or (len(self._context_fields) > 1 and not self._between_contexts):
            settings["--context-separator"] = repr(self._after_context)
        if self._context_fields:
            settings["--context-field"] = " and ".join(field.path for field in self._context_fields)
        return settings

    def method_settings(self, model: ModelInfo) -> dict[str, object]:
        """Return what else decides the scores, which must also be the same in a resumed job.

        That is the model's chat template, and whether the later windows of a long text each begin
        with the model's BOS (beginning of sequence) token.
        """
        from wayra.corpus.write.record import CHAT_TEMPLATE, LATER_WINDOWS

        max_tokens = self.options["max_tokens"] or math.inf
        may_need_later_windows = max_tokens > model.window or self._context_fields
        return {
            CHAT_TEMPLATE: model.chat_fingerprint,
            LATER_WINDOWS: "with BOS" if model.adds_bos and may_need_later_windows else None,
        }

    def signals(self) -> "Signals | None":
        """Return the step that adds language, repetition and junk, if `--signals` was given."""
        return self._signals

    def chats(self, rows: "Rows") -> dict[int, Any]:
        """Return the rows that are chats, by index, each as the JSON that a request carries.

        A row is a chat if its text or one of its contexts is, whatever the other rows are. With
        `--ifd` and no context field, this raises `InputError` if the first rows hold no chat.
        """
        from wayra.corpus.read import chats

        found = chats.find(rows, self.fields["text"], self._context_fields, self._between_contexts)
        if self._must_begin_with_chats and rows:
            if not found:
                raise InputError(
                    "--ifd needs chats, or texts that follow an instruction; name the field that "
                    "holds that with --context-field"
                )
            self._must_begin_with_chats = False
        if not self._has_noted_missing_user and any(map(_lacks_user_turn, found.values())):
            self._has_noted_missing_user = True
            note(
                "a chat has no user's turn, so its reply is scored with no question before it; if "
                "another field has the question, name that with --context-field"
            )
        return found

    def items(self, rows: "Rows") -> Iterable[Any]:
        """Give each row's text, or its `(text, context)` pair if there are context fields."""
        texts = rows.values(self.fields["text"])
        if not self._context_fields:
            return texts
        columns = [rows.values(field) for field in self._context_fields]
        return zip(texts, map(self._join_contexts, *columns), strict=True)

    def _join_contexts(self, *values: Any) -> Any:
        """Return one row's context. A value that is no text is passed on, and so is refused."""
        from wayra.corpus.read.fields import ABSENT

        present = [value for value in values if value is not None and value is not ABSENT]
        if not present:
            return None
        for value in present:
            if not isinstance(value, str):
                return value
        context = self._between_contexts.join(filter(None, present))
        return context + self._after_context if context else ""

    def columns(self, results: Tensors, labels: list[str]) -> dict[str, Any]:
        """Make the added fields: the perplexity and its companions, with null in place of NaN.

        `unrepeated_perplexity` leaves out the tokens that repeat an earlier passage. `ifd` is the
        mean loss of a text after its context, divided by its mean loss alone.
        """
        import pyarrow as pa

        names = [*perplexity.RESULT_FIELDS]
        if self.options["unrepeated"]:
            names.append("unrepeated_perplexity")
        arrays = {name: results[name] for name in names}
        if self.options["ifd"]:
            arrays["ifd"] = results["ifd_score"]
        # `from_pandas` is Arrow's name for reading NaN as null.
        return {name: pa.array(array, from_pandas=True) for name, array in arrays.items()}

    def counts(self, results: Tensors, labels: list[str]) -> dict[str, float]:
        """Sum the tokens and their loss, from which `summary` gets the corpus's perplexity."""
        has_score = np.isfinite(results["perplexity"])
        tokens = results["n_tokens"][has_score]
        loss = float(tokens @ np.log(results["perplexity"][has_score]))
        counts = {"tokens": int(tokens.sum()), "loss": loss}
        # An empty text has no perplexity either, but its log-likelihood is 0.
        if unscored := int(np.isnan(results["log_likelihood"][~has_score]).sum()):
            counts[UNSCORED] = unscored
        return counts

    def summary(self, counts: Mapping[str, float]) -> str:
        if not counts["tokens"]:
            return "no tokens"
        corpus_perplexity = math.exp(counts["loss"] / counts["tokens"])
        return f"{counted(counts['tokens'], 'token')}, corpus perplexity {corpus_perplexity:,.2f}"


def _lacks_user_turn(chat_json: Any) -> bool:
    """Return whether a chat has a reply to score, but no message from the user."""
    try:
        whole_chat = chat.read(chat_json)
    except ValueError:
        return False  # It is rejected, with its own reason.
    return bool(whole_chat.replies) and not whole_chat.has_user_turn


def _unescape(text: str) -> str:
    r"""Read `\n`, `\t` and `\\`, which a shell passes on as they are typed."""
    characters = {"n": "\n", "t": "\t", "\\": "\\"}
    return re.sub(r"\\([nt\\])", lambda match: characters[match[1]], text)
