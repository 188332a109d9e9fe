"""Grounding: each answer of a request through one kind of checker, and its verdict as tensors."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import orjson
from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import SCHEMA, THRESHOLD, Grounding
from wayra_core.arrays import Array, Tensors
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import probes, tokens
from wayra_core.pipeline import request as checks
from wayra_core.pipeline.work import Task, Work
from wayra_core.tasks import nli
from wayra_core.tasks.grounding import formats
from wayra_core.tasks.grounding.case import Case
from wayra_core.tasks.grounding.checker import Checker, PreparedCheck
from wayra_core.tasks.grounding.entailment import ByEntailment
from wayra_core.tasks.grounding.judge import Judge
from wayra_core.tasks.grounding.marker import Marker
from wayra_core.tasks.grounding.sources import Sources

_Outcome = Grounding | InputError


class _Prepare:
    def __init__(
        self, checker: Callable[[ModelSpec, Tokenizer], Checker], spec: ModelSpec, words: Tokenizer
    ) -> None:
        self._checker, self._titles = checker(spec, words), spec.head == "token"

    def __call__(self, request: Tensors) -> Work:
        given = [each.name for each in SCHEMA.texts if each.name in request]
        checks.check_limits(request, given)
        threshold, utf16 = (
            checks.share(request, "threshold", THRESHOLD),
            checks.flag(request, "utf16"),
        )
        sources = lru_cache(maxsize=None)(Sources)  # answers often share theirs
        read: list[tuple[Case, PreparedCheck | None] | InputError] = []
        works, total = [], 0
        for index in range(len(request["answer"])):
            tokens.between_parts.get()()
            try:
                item = {name: checks.decoded(name, [request[name][index]])[0] for name in given}
                rest = item.get("question", ""), item.get("claims", "")
                case = Case(item["answer"], sources(item["sources"]), *rest, titles=self._titles)
                prepared = self._checker(case) if case.sources.texts else None
                if prepared:
                    more = int(prepared.work.lengths.sum())
                    checks.check_work(total + more, "send fewer answers at once", 1)
                    works.append(
                        replace(prepared.work, items=np.full_like(prepared.work.items, index))
                    )
                    total += more
                read.append((case, prepared))
            except InputError as error:
                read.append(error)

        def outcomes(values: Array) -> Iterator[_Outcome]:
            for each in read:
                if isinstance(each, InputError):
                    yield each
                    continue
                case, prepared = each
                own, values = np.split(values, [prepared.work.counts.sum() if prepared else 0])
                result = (
                    prepared.verdict(own, threshold) if prepared else case.verdict((), threshold)
                )
                yield case.in_utf16(result) if utf16 else result

        return Work.joined(works, lambda values: _tensors(list(outcomes(values))))


def _tensors(outcomes: list[_Outcome]) -> Tensors:
    failed = Grounding(0.0, [], False, 0.0)
    results = [failed if isinstance(each, InputError) else each for each in outcomes]
    errors = [each.reason if isinstance(each, InputError) else "" for each in outcomes]
    return {
        "score": np.array([each.score for each in results], np.float32),
        "confidence": np.array([each.confidence for each in results], np.float32),
        "supported": np.array([each.supported for each in results], bool),
        "supported_share": np.array(
            [0 if each is failed else each.supported_share for each in results], np.float32
        ),
        "detail": np.array([orjson.dumps(each.claims) for each in results], object),
        "error": np.array([each.encode() for each in errors], object),
    }


def _probes(spec: ModelSpec, tokenizer: Tokenizer) -> Iterator[list[str]]:
    """An NLI model's choice among several passages could turn on a rounding."""
    for source in probes.SHORT if spec.format == "nli" else probes.texts(spec, tokenizer):
        yield [
            "The wind.",
            orjson.dumps([source[:24] if spec.format == "nli" else source]).decode(),
        ]


def _variant(checker: Callable[[ModelSpec, Tokenizer], Checker], **fields: Any) -> Task:
    return Task(schema=SCHEMA, prepare=partial(_Prepare, checker), probes=_probes, **fields)


_BY_MARKER = _variant(Marker, head="token", window=4096, labels=formats.marks)
_BY_JUDGE = _variant(Judge, head="sequence", window=2048, labels=formats.classes, rereads=6)
_BY_NLI = _variant(ByEntailment, head="sequence", window=512, labels=nli.TASK.labels, rereads=24)
TASK = replace(
    _BY_MARKER,
    formats=dict.fromkeys(formats.PROMPTS, _BY_MARKER)
    | dict.fromkeys(formats.JUDGES, _BY_JUDGE)
    | {"nli": _BY_NLI},
    format_of=formats.recognise,
)
