"""Takes a grounding request from its input tensors to its result tensors.

Each item of a request is an answer with its sources, and perhaps a question or ready-made claims.
It becomes a `Case`, for which a *checker* plans the model's sequences. The sequences of all the
items run as one workload, and each item's share of the outputs then becomes its verdict.

A bad item does not fail the request. It gets the reason in its `error` result.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import msgspec
import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import SCHEMA, THRESHOLD, Grounding
from wayra_core.arrays import Array, Tensors
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import request as checks
from wayra_core.pipeline import tokens
from wayra_core.pipeline.task import Workload
from wayra_core.tasks.grounding.case import Case
from wayra_core.tasks.grounding.checker import Checker, PreparedCheck
from wayra_core.tasks.grounding.sources import Sources
from wayra_core.tasks.grounding.utf16 import convert_spans_to_utf16


@dataclass(frozen=True, slots=True)
class _Item:
    """A valid item of the request."""

    case: Case
    check: PreparedCheck | None
    """This is None if the model is not needed, since the item has no sources or no claims."""


class GroundingPreparer:
    """Plans the sequences for grounding requests to one model."""

    def __init__(
        self,
        make_checker: Callable[[ModelSpec, Tokenizer], Checker],
        spec: ModelSpec,
        tokenizer: Tokenizer,
    ) -> None:
        self._checker = make_checker(spec, tokenizer)
        self._reads_whole_answer = spec.head == "token"

    def __call__(self, request: Tensors) -> Workload:
        names = [text.name for text in SCHEMA.texts if text.name in request]
        checks.check_limits(request, names)
        threshold = checks.fraction_option(request, "threshold", THRESHOLD)
        utf16 = checks.bool_option(request, "utf16")

        parse_sources = cache(Sources)  # the answers of a request often share their sources
        check_cancelled = tokens.cancellation_check.get()
        items: list[_Item | InputError] = []
        workloads = []
        total_tokens = 0
        for index in range(len(request["answer"])):
            check_cancelled()
            try:
                texts = {
                    name: checks.decode_texts(name, [request[name][index]])[0] for name in names
                }
                case = Case(
                    answer=texts["answer"],
                    sources=parse_sources(texts["sources"]),
                    question=texts.get("question", ""),
                    claims_json=texts.get("claims", ""),
                    reads_whole_answer=self._reads_whole_answer,
                )
                check = self._checker(case)
                if check is not None:
                    work = check.work
                    new_total = total_tokens + int(work.lengths.sum())
                    checks.check_token_limit(new_total, "send fewer answers at once", n_items=1)
                    total_tokens = new_total
                    workloads.append(replace(work, item_indices=np.full_like(work.lengths, index)))
                items.append(_Item(case, check))
            except InputError as error:
                items.append(error)
        return Workload.concatenate(workloads, partial(_finish, items, threshold, utf16))


def _finish(
    items: list[_Item | InputError], threshold: float, utf16: bool, logits: Array
) -> Tensors:
    """Give each item its share of the model's logits, and return all the items' results."""
    outcomes: list[Grounding | InputError] = []
    start = 0
    for item in items:
        if isinstance(item, InputError):
            outcomes.append(item)
            continue
        if item.check is None:
            verdict = item.case.verdict((), threshold)
        else:
            end = start + int(item.check.work.output_counts.sum())
            verdict = item.check.verdict(logits[start:end], threshold)
            start = end
        if utf16:
            convert_spans_to_utf16(verdict, item.case.answer.original, item.case.sources.originals)
        outcomes.append(verdict)
    return _to_tensors(outcomes)


def _to_tensors(outcomes: list[Grounding | InputError]) -> Tensors:
    """Return a row of each result for each item. An item that failed has zeros and no claims."""
    results: Tensors = {
        "score": np.zeros(len(outcomes), np.float32),
        "confidence": np.zeros(len(outcomes), np.float32),
        "supported": np.zeros(len(outcomes), bool),
        "supported_share": np.zeros(len(outcomes), np.float32),
        "detail": np.array([b"[]"] * len(outcomes), object),
        "error": np.array([b""] * len(outcomes), object),
    }
    for index, outcome in enumerate(outcomes):
        if isinstance(outcome, InputError):
            results["error"][index] = outcome.reason.encode()
        else:
            results["score"][index] = outcome.score
            results["confidence"][index] = outcome.confidence
            results["supported"][index] = outcome.supported
            results["supported_share"][index] = outcome.supported_share
            results["detail"][index] = msgspec.json.encode(outcome.claims)
    return results
