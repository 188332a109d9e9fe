"""What `wayra score` and `wayra nli` send for each row, and the columns that they add."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import tee
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from wayra import _calls
from wayra.corpus.io.fields import Field
from wayra.corpus.io.rows import Rows
from wayra.corpus.terminal import counted
from wayra.protocol.constants import LABELS
from wayra.protocol.results import Score
from wayra.transport.session import Job, Part

_SPAN = pa.list_(pa.int64())
_CONFLICT = pa.struct({"span": _SPAN, "contradiction": pa.float64()})


@dataclass(frozen=True, slots=True)
class Perplexity:
    fields: tuple[Field, ...]
    """The text, and perhaps its context."""
    stride: int | None
    max_tokens: int | None

    name: ClassVar = "perplexity"
    prefix_example: ClassVar = "new_"
    schema: ClassVar = pa.schema(
        {
            "perplexity": pa.float64(),
            "log_likelihood": pa.float64(),
            "n_tokens": pa.int64(),
            "bits_per_byte": pa.float64(),
            "truncated": pa.bool_(),
        }
    )

    @property
    def settings(self) -> dict[str, Any]:
        return {"--stride": self.stride, "--max-tokens": self.max_tokens}

    def items(self, rows: Rows) -> Iterable[Any]:
        columns = [rows.values(field) for field in self.fields]
        return columns[0] if len(columns) == 1 else zip(*columns, strict=True)

    def job(self, items: Iterable[Any]) -> Job:
        return self.stream(items).job

    def stream(self, items: Iterable[Any], tokens: bool = False) -> _calls.Stream[Score]:
        contexts = None
        if len(self.fields) > 1:
            texts, contexts = tee(items)
            items, contexts = map(itemgetter(0), texts), map(itemgetter(1), contexts)
        return _calls.score_stream(items, contexts, tokens, self.stride, self.max_tokens)

    def columns(self, part: Part) -> list[pa.Array]:
        values = {name: part.outputs[name] for name in self.schema.names}
        if part.model.estimator:
            unknown = np.full(part.batch.rows, np.nan)
            values["log_likelihood"] = values["bits_per_byte"] = unknown
        # from_pandas is Arrow's name for reading NaN as null.
        return [pa.array(values[each.name], each.type, from_pandas=True) for each in self.schema]

    def counts(self, part: Part, rows: slice) -> dict[str, float]:
        tokens, perplexity = part.outputs["n_tokens"][rows], part.outputs["perplexity"][rows]
        scored = np.isfinite(perplexity)
        loss = float(tokens[scored] @ np.log(perplexity[scored]))
        return {"tokens": int(tokens[scored].sum()), "loss": loss}

    def summary(self, counts: Mapping[str, float]) -> str:
        if not counts["tokens"]:
            return "no tokens"
        perplexity = math.exp(counts["loss"] / counts["tokens"])
        return f"{counted(counts['tokens'], 'token')}, corpus perplexity {perplexity:,.2f}"


@dataclass(frozen=True, slots=True)
class Nli:
    fields: tuple[Field, ...]
    """The premise and the hypothesis."""
    passages: bool

    name: ClassVar = "nli"
    prefix_example: ClassVar = "predicted_"
    schema: ClassVar = pa.schema(
        {
            "label": pa.string(),
            **dict.fromkeys(LABELS, pa.float64()),
            "span": _SPAN,
            "conflict": _CONFLICT,
        }
    )

    @property
    def settings(self) -> dict[str, Any]:
        return {"--passages": self.passages or None}

    def items(self, rows: Rows) -> Iterable[Any]:
        return zip(*(rows.values(field) for field in self.fields), strict=True)

    def job(self, items: Iterable[Any]) -> Job:
        return _calls.nli_stream(items, self.passages).job

    def columns(self, part: Part) -> list[pa.Array]:
        outputs = part.outputs
        probabilities = outputs["probabilities"].astype(np.float64)
        conflicts = pa.StructArray.from_arrays(
            [_spans(outputs["conflict_span"]), pa.array(outputs["conflict"].astype(np.float64))],
            fields=list(_CONFLICT),
            mask=pa.array(outputs["conflict"] == 0),
        )
        labels = pa.array(LABELS).take(probabilities.argmax(axis=1))
        return [labels, *map(pa.array, probabilities.T), _spans(outputs["span"]), conflicts]

    def counts(self, part: Part, rows: slice) -> dict[str, float]:
        verdicts = part.outputs["probabilities"][rows].argmax(axis=1)
        return dict(zip(LABELS, np.bincount(verdicts, minlength=3).tolist(), strict=True))

    def summary(self, counts: Mapping[str, float]) -> str:
        return ", ".join(f"{counts[label]:,} {label}" for label in LABELS)


Task = Perplexity | Nli


def _spans(spans: Any) -> pa.Array:
    offsets = np.arange(0, spans.size + 1, 2, dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, spans.astype(np.int64).ravel())
