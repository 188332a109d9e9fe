"""What is particular to `wayra ground`, which adds whether a row's sources support its answer."""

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
    from wayra.corpus.read.rows import Rows


class GroundCommand(TaskCommand):
    """The options, output fields and summary of `wayra ground`."""

    name = "ground"
    about = "add to each row whether its sources support its answer"
    schema = grounding.SCHEMA

    @classmethod
    def add_field_arguments(cls, group: argparse._ArgumentGroup) -> None:
        files.add_field(group, "answer")
        files.add_field(group, "sources")
        files.add_field(group, "question")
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

    def __init__(self, args: argparse.Namespace) -> None:
        self.fields = {
            "answer": chosen_field(args, "answer"),
            "sources": chosen_field(args, "sources"),
            # Rows need not have a question, unless the user named another field for it.
            "question": chosen_field(args, "question", required=args.question_field != "question"),
        }
        if args.claims_field is not None:
            self.fields["claims"] = chosen_field(args, "claims")
        self.options = {"threshold": args.threshold, "utf16": args.utf16}
        self._adds_supported_share: bool = args.supported_share

    def settings(self) -> dict[str, object]:
        return {
            "--threshold": self.options["threshold"],
            "--utf16": self.options["utf16"] or None,
            "--supported-share": self._adds_supported_share or None,
        }

    @property
    def inputs(self) -> tuple[str, ...]:
        return grounding_items.INPUTS

    def items(self, rows: "Rows") -> Iterator[Any]:
        """Check a row's ready-made claims if it has any, and otherwise its answer."""
        from wayra.corpus.read.fields import ABSENT

        columns = {
            name: [None if value is ABSENT else value for value in rows.values(field)]
            for name, field in self.fields.items()
        }
        for index, answer in enumerate(columns["answer"]):
            claims = _parse_list(columns["claims"][index]) if "claims" in columns else None
            sources = _parse_list(columns["sources"][index])
            yield grounding_items.encode_item(
                (claims or answer, sources, columns["question"][index])
            )

    def columns(self, results: Tensors, labels: list[str]) -> dict[str, Any]:
        import pyarrow as pa

        columns = {
            "score": pa.array(results["score"].astype(np.float64)),
            "confidence": pa.array(results["confidence"].astype(np.float64)),
            "supported": pa.array(results["supported"]),
        }
        if self._adds_supported_share:
            columns["supported_share"] = pa.array(results["supported_share"].astype(np.float64))
        claims_by_row = list(map(msgspec.json.decode, results["detail"]))
        for claim in chain.from_iterable(claims_by_row):
            for evidence in (claim["evidence"], claim["conflict"], *claim["more_evidence"]):
                if evidence and evidence["id"] is not None:
                    # An id may be a number, and a column has only one type.
                    evidence["id"] = str(evidence["id"])
        columns["claims"] = pa.array(claims_by_row, pa.list_(_claim_type()))
        return columns

    def counts(self, results: Tensors, labels: list[str]) -> dict[str, float]:
        return {"supported": int(results["supported"].sum())}

    def summary(self, counts: Mapping[str, float]) -> str:
        return f"{counts['supported']:,} supported, {counts['rows'] - counts['supported']:,} not"


def _parse_list(value: Any) -> Any:
    """Read a CSV cell that holds a list. Leave any other value as it is."""
    parsed = printed.parse(value) if isinstance(value, str) else None
    return parsed if isinstance(parsed, list) else value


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
