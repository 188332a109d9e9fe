"""What is particular to `wayra ground`, which adds whether a row's sources support its answer.

An answer is cut into claims, and each claim gets a score from 0 to 1 for how well the sources
support it. The shared runner in `cli/score.py` reads the rows, has them scored, and writes them
with the fields that `columns` makes. It sums `counts` over the whole job, and gives the sums to
`summary`.
"""

import argparse
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from wayra.cli import files
from wayra.cli.tasks.base import TaskCommand, chosen_field
from wayra.protocol import grounding, grounding_items, printed
from wayra.protocol.schema import Tensors

if TYPE_CHECKING:
    from wayra.corpus.read.fields import Field
    from wayra.corpus.read.rows import Rows

_OTHER_NAMES = {
    "answer": ("response", "actual_output", "actualOutput"),
    "sources": (
        "retrieved_contexts",
        "retrieval_context",
        "retrievalContext",
        "contexts",
        "context",
    ),
    "question": ("user_input", "input"),
}
"""What Ragas and DeepEval call each field in their logs."""


class GroundCommand(TaskCommand):
    """The options, output fields and summary of `wayra ground`."""

    name = "ground"
    about = "add to each row whether its sources support its answer"
    schema = grounding.SCHEMA

    @classmethod
    def add_field_arguments(cls, group: argparse._ArgumentGroup) -> None:
        add_answer_fields(group)
        files.add_field(group, "claims", "a JSON list, to check in place of the answer")

    @classmethod
    def add_scoring_arguments(cls, group: argparse._ArgumentGroup) -> None:
        cls.add_option(group, "threshold")
        cls.add_option(group, "utf16")
        group.add_argument(
            "--supported-share",
            action="store_true",
            help='also add "supported_share", of the checked claims',
        )
        group.add_argument(
            "--unsupported-claims",
            action="store_true",
            help='also add "unsupported_claims", as plain text for a person to read',
        )

    def __init__(self, args: argparse.Namespace) -> None:
        self.fields = answer_fields(args, required=True)
        self._paths_used: dict[str, set[str]] = {}
        if args.claims_field is not None:
            self.fields["claims"] = chosen_field(args, "claims")
        self.options = {"threshold": args.threshold, "utf16": args.utf16}
        self._adds_supported_share: bool = args.supported_share
        self._adds_unsupported_claims: bool = args.unsupported_claims

    def settings(self) -> dict[str, object]:
        """Return the flags that change the output, which a resumed job must repeat.

        With them goes the version of the rules by which answers are cut and judged.
        """
        from wayra.corpus.write.record import GROUNDING_RULES

        return {
            GROUNDING_RULES: 2,
            "--threshold": self.options["threshold"],
            "--utf16": self.options["utf16"] or None,
            "--supported-share": self._adds_supported_share or None,
            "--unsupported-claims": self._adds_unsupported_claims or None,
        }

    def preview(self, rows: "Rows") -> None:
        """Note the names that the rows have for the fields, for the summary."""
        self._read_columns(rows)

    def _read_columns(self, rows: "Rows") -> dict[str, list[Any]]:
        """Return each field's values, with None for an absent one, and note where they were."""
        from wayra.corpus.read.fields import ABSENT

        columns = {}
        for name, field in self.fields.items():
            values, paths = rows.first_filled(field)
            columns[name] = [None if value is ABSENT else value for value in values]
            self._paths_used.setdefault(name, set()).update(paths)
        return columns

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the four texts in each item: answer, sources, question and claims."""
        return grounding_items.INPUTS

    def items(self, rows: "Rows") -> Iterator[Any]:
        """Yield each row's four texts, or the `InputError` of a row that can't be checked.

        A row's ready-made claims are checked if it has any, and otherwise its answer is. A list
        that a CSV cell holds as text is parsed first.
        """
        columns = self._read_columns(rows)
        for index, answer in enumerate(columns["answer"]):
            claims = printed.list_in(columns["claims"][index]) if "claims" in columns else None
            sources = printed.list_in(columns["sources"][index])
            yield grounding_items.encode_item(
                (claims or answer, sources, columns["question"][index])
            )

    def columns(self, results: Tensors, labels: list[str]) -> dict[str, Any]:
        """Make the added fields: the verdict on each answer, and the list of its claims.

        `score` and `confidence` are both the weakest checked claim's score. If an answer claims
        nothing, as a greeting does, they are 0 and 1.
        """
        import pyarrow as pa

        columns = {
            "score": pa.array(results["score"].astype(np.float64)),
            "confidence": pa.array(results["confidence"].astype(np.float64)),
            "supported": pa.array(results["supported"]),
        }
        if self._adds_supported_share:
            columns["supported_share"] = pa.array(results["supported_share"].astype(np.float64))
        claims_by_row = list(map(msgspec.json.decode, results["detail"]))
        if self._adds_unsupported_claims:
            texts = list(map(_unsupported_claims, claims_by_row))
            columns["unsupported_claims"] = pa.array(texts, pa.string())
        for claim in chain.from_iterable(claims_by_row):
            for evidence in (claim["evidence"], claim["conflict"], *claim["more_evidence"]):
                if evidence and evidence["id"] is not None:
                    # An id may be a number, and a column has only one type.
                    evidence["id"] = str(evidence["id"])
        columns["claims"] = pa.array(claims_by_row, pa.list_(_claim_type()))
        return columns

    def counts(self, results: Tensors, labels: list[str]) -> dict[str, float]:
        """Count the answers that are supported, and apart from them those that claim nothing."""
        # The score and the confidence differ only for an answer with no claim to check.
        claims_nothing = (results["score"] == 0) & (results["confidence"] == 1)
        return {
            "supported": int((results["supported"] & ~claims_nothing).sum()),
            "unchecked": int(claims_nothing.sum()),
        }

    def summary(self, counts: Mapping[str, float]) -> str:
        unsupported = counts["rows"] - counts["supported"] - counts["unchecked"]
        return (
            f"{counts['supported']:,} supported, {unsupported:,} not, "
            f"{counts['unchecked']:,} with nothing to check"
        )

    def notes(self) -> list[str]:
        """Return lines for the summary that say which fields were read, and if no question was."""
        used = ", ".join(
            f"the {name} from " + " or ".join(f'"{path}"' for path in sorted(paths))
            for name, paths in self._paths_used.items()
            if paths
        )
        notes = [f"read {used}"] if used else []
        if used and not self._paths_used["question"]:
            notes.append(
                "found no question, without which a bare yes or no can't be checked; name its "
                "field with --question-field"
            )
        return notes


def add_answer_fields(group: argparse._ArgumentGroup) -> None:
    """Add the flags that say where a row holds an answer, its sources and its question."""
    for name, others in _OTHER_NAMES.items():
        files.add_field(group, name, f"default: the first of {', '.join([name, *others])}")


def answer_fields(args: argparse.Namespace, *, required: bool) -> dict[str, "Field"]:
    """Return those three fields. One that the user has named is always required."""
    from wayra.corpus.read.fields import Field

    fields = {}
    for name, others in _OTHER_NAMES.items():
        if getattr(args, f"{name}_field") is None:
            is_required = required and name != "question"
            fields[name] = Field(name, f"--{name}-field", is_required, others)
        else:
            fields[name] = chosen_field(args, name)
    return fields


def _unsupported_claims(claims: list[dict[str, Any]]) -> str:
    """Join the texts of an answer's claims that were checked and failed, one on each line."""
    failed = [claim for claim in claims if claim["checked"] and not claim["supported"]]
    return "\n".join(claim["text"] for claim in failed)


def _claim_type() -> Any:
    """Return the Arrow type of a `Claim`."""
    import pyarrow as pa

    span = pa.list_(pa.int64())
    evidence = pa.struct(
        {
            "source": pa.int64(),
            "span": span,
            "text": pa.string(),
            "id": pa.string(),
            "kind": pa.string(),
        }
    )
    return pa.struct(
        {
            "text": pa.string(),
            "span": span,
            "hypothesis": pa.string(),
            "score": pa.float64(),
            "evidence": evidence,
            "conflict": evidence,
            "more_evidence": pa.list_(evidence),
            "supported": pa.bool_(),
            "checked": pa.bool_(),
            "unsupported_spans": pa.list_(span),
        }
    )
