"""`grounding` and `grounding_many`, and the command `wayra ground`."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any, Literal, Unpack, overload

import numpy as np
import orjson

from wayra.protocol import names, nli
from wayra.protocol.constants import TEXT_BYTES
from wayra.protocol.errors import InputError
from wayra.protocol.grounding import SCHEMA, THRESHOLD, Claim, Evidence, Grounding
from wayra.protocol.info import ModelInfo
from wayra.protocol.schema import Tensors
from wayra.tasks.calls import Async, Call, Command, Later, Named, Stream, Sync, Texts
from wayra.transport.batching import Job, ordered, text_fault
from wayra.transport.session import Part

_Source = str | Mapping[str, Any]
_Sources = _Source | Iterable[_Source]
_Items = Iterable[tuple[Texts, _Sources] | tuple[Texts, _Sources, str | None]]
_Row = tuple[str, str, str, str]
_Outcomes = list[Grounding | InputError]
_TEXTS = tuple(each.name for each in SCHEMA.texts)


class _Options(Named, total=False):
    threshold: float | None
    utf16: bool


class GroundingCalls:
    @overload
    def grounding(
        self: Sync,
        answer: Texts,
        sources: _Sources,
        question: str | None = ...,
        **o: Unpack[_Options],
    ) -> Grounding: ...
    @overload
    def grounding(
        self: Async,
        answer: Texts,
        sources: _Sources,
        question: str | None = ...,
        **o: Unpack[_Options],
    ) -> Later[Grounding]: ...
    def grounding(
        self: Any,
        answer: Texts,
        sources: _Sources,
        question: str | None = None,
        *,
        threshold: float | None = None,
        utf16: bool = False,
        model: str | None = None,
    ) -> Any:
        """Whether the sources support an answer, or a list of ready-made claims.

        Args:
            sources: Each is a text, a dict with `text` and `id`, or any other dict as a record.
            threshold: The least confidence, or claim's score, that is supported.
            utf16: Count spans in UTF-16 units, as JavaScript does, and not in code points.
            model: The name of a served checker or NLI model.
        """
        job = _job([(answer, sources, question)], threshold, utf16, model)
        return self._run(partial(_call, job, _only))

    @overload
    def grounding_many(
        self: Sync, items: _Items, *, return_errors: Literal[True], **o: Unpack[_Options]
    ) -> _Outcomes: ...
    @overload
    def grounding_many(self: Sync, items: _Items, **o: Unpack[_Options]) -> list[Grounding]: ...
    @overload
    def grounding_many(
        self: Async, items: _Items, *, return_errors: Literal[True], **o: Unpack[_Options]
    ) -> Later[_Outcomes]: ...
    @overload
    def grounding_many(
        self: Async, items: _Items, **o: Unpack[_Options]
    ) -> Later[list[Grounding]]: ...
    def grounding_many(
        self: Any,
        items: _Items,
        *,
        return_errors: bool = False,
        threshold: float | None = None,
        utf16: bool = False,
        model: str | None = None,
    ) -> Any:
        """`grounding` for many `(answer, sources)` or `(answer, sources, question)` at once.

        With `return_errors`, a bad item's `InputError` takes its place and is not raised.
        """
        job = _job(ordered("items", items), threshold, utf16, model)
        return self._run(partial(_call, job, list if return_errors else _all))


def _job(items: Iterable[Any], threshold: float | None, utf16: bool, model: str | None) -> Job:
    options = {"threshold": threshold, "utf16": utf16}
    outputs = ("score", "confidence", "supported", "detail", "error")
    return Job(SCHEMA, map(_row, items), options, _TEXTS, outputs, model)


def _all(outcomes: _Outcomes) -> _Outcomes:
    for each in outcomes:
        if isinstance(each, InputError):
            raise each
    return outcomes


def _only(outcomes: _Outcomes) -> Grounding:
    if isinstance(only := outcomes[0], InputError):
        raise type(only)(only.reason)
    return only


def _call(job: Job, collect: Any, served: Mapping[str, ModelInfo]) -> Call:
    """Release 1 has no `grounding`, and an NLI model's name is none of its."""
    own, lent = served.get(job.served_as), served.get(names.served_as(nli.SCHEMA.name, job.model))
    if lent and not own:
        return _by_nli(job, collect)
    read = Stream(job, _read).outcomes
    call = Call(job, read, lambda parts: collect([*chain.from_iterable(parts)]), None)
    if own and lent and own.fingerprint == lent.fingerprint:  # a replica may be of release 1
        job.items = list(job.items)
        return replace(call, instead=partial(_by_nli, job, collect))
    return call


def _by_nli(job: Job, collect: Any) -> Call:
    # Compiling their patterns would add a sixth to the start of every command.
    from wayra_core.tasks.grounding.case import Case
    from wayra_core.tasks.grounding.rules.entailing import Entailing
    from wayra_core.tasks.grounding.sources import Sources

    sources = lru_cache(maxsize=32)(Sources)  # answers often share theirs
    asking: list[Entailing | InputError] = []

    def pairs() -> Iterator[tuple[str, str]]:
        for index, row in enumerate(job.items):
            try:
                if isinstance(row, InputError):
                    raise row
                answer, given, question, claims = row
                case = Case(answer, sources(given), question, claims)
            except InputError as error:
                asking.append(InputError(error.reason, index))
                continue
            asking.append(entailing := Entailing(case))
            yield from entailing.pairs()

    def outcomes(parts: list[list[Any]]) -> Iterator[Grounding | InputError]:
        verdicts = chain.from_iterable(parts)
        for index, each in enumerate(asking):
            if isinstance(each, InputError):
                yield each
                continue
            own = [next(verdicts) for _ in each.asked]
            if bad := [n for n, verdict in enumerate(own) if isinstance(verdict, InputError)]:
                yield type(own[bad[0]])(each.blame(own[bad[0]], bad[0]), index)
            else:
                result = each.verdict(own, job.options.get("threshold", THRESHOLD))
                yield each.case.in_utf16(result) if "utf16" in job.options else result

    asked = Job(nli.SCHEMA, pairs(), {"passages": True}, model=job.model)
    read = Stream(asked, lambda part: nli.entailments(part.outputs)).outcomes
    return Call(asked, read, lambda parts: collect([*outcomes(parts)]), None, slow_items=True)


def _row(item: Any) -> _Row | InputError:
    """The item's value of each input tensor."""
    try:
        if not isinstance(item, tuple | list) or len(item) not in (2, 3):
            raise InputError(
                "expected an (answer, sources) pair, or those and a question, got "
                + (f"{len(item)} values" if isinstance(item, tuple | list) else type(item).__name__)
            )
        answer, sources, question = (*item, None)[:3]
        claims = _listed("claim", answer) if _several(answer) else ""
        answer, question = "" if claims else answer, "" if _is_missing(question) else question
        if fault := text_fault("answer", answer) or text_fault("question", question):
            raise InputError(fault)
        return str(answer), _listed("source", sources), str(question), claims
    except InputError as error:
        return error


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and np.isnan(value))


def _several(given: Any) -> bool:
    return hasattr(given, "__iter__") and not isinstance(given, str | bytes | Mapping)


def _listed(name: str, given: Any) -> str:
    several = _several(given)
    values = list(ordered(f"{name}s", given)) if several else [given]
    for place, value in enumerate(values):
        if name == "source" and isinstance(value, Mapping):
            values[place] = dict(value)
        elif fault := text_fault(f"{name} at {place}" if several else name, value, TEXT_BYTES):
            raise InputError(fault)
    try:
        options = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
        return orjson.dumps(values, str, options).decode()
    except TypeError as error:
        raise InputError(f"the {name}s can't be written as JSON: {error}") from None


def _read(part: Part) -> list[Grounding]:
    outputs = part.outputs
    claims = (list(map(_claim, orjson.loads(each))) for each in outputs["detail"])
    score, *rest = (outputs[name].tolist() for name in ("score", "supported", "confidence"))
    return list(map(Grounding, score, claims, *rest))


def _claim(fields: dict[str, Any]) -> Claim:
    return Claim(
        fields["text"],
        fields["span"] and tuple(fields["span"]),
        fields["hypothesis"],
        fields["score"],
        fields["evidence"] and _evidence(fields["evidence"]),
        fields["conflict"] and _evidence(fields["conflict"]),
        list(map(_evidence, fields["more_evidence"])),
        fields["supported"],
        fields["checked"],
        list(map(tuple, fields["unsupported_spans"])),
    )


def _evidence(fields: dict[str, Any]) -> Evidence:
    start, end = fields["span"]
    return Evidence(fields["source"], (start, end), fields["text"], fields["id"], fields["kind"])


def _row_of_file(values: Mapping[str, Any]) -> _Row | InputError:
    """A CSV file holds a list as JSON, or as pandas prints it; and an empty cell for no claims."""
    sources, claims = _parsed(values["sources"]), _parsed(values.get("claims"))
    return _row((claims or values["answer"], sources, values["question"]))


def _parsed(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError):
            return orjson.loads(value)
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(value) if value[1:2] in "'\"{" else value
    return value


def _columns(results: Tensors, labels: Sequence[str]) -> dict[str, Any]:
    import pyarrow as pa

    text, span = pa.string(), pa.list_(pa.int64())
    evidence = pa.struct(
        {"source": pa.int64(), "span": span, "text": text, "id": text, "kind": text}
    )
    claim = {"text": text, "span": span, "hypothesis": text, "score": pa.float64()}
    claim |= {"evidence": evidence, "conflict": evidence, "more_evidence": pa.list_(evidence)}
    claim |= {"supported": pa.bool_(), "checked": pa.bool_(), "unsupported_spans": pa.list_(span)}
    claims = list(map(orjson.loads, results["detail"]))
    for each in chain.from_iterable(claims):  # a column has one type, and an id may be a number
        for found in filter(None, [each["evidence"], each["conflict"], *each["more_evidence"]]):
            found["id"] = None if found["id"] is None else str(found["id"])
    return {
        "score": pa.array(results["score"].astype(np.float64)),
        "confidence": pa.array(results["confidence"].astype(np.float64)),
        "supported": pa.array(results["supported"]),
        "supported_share": pa.array(results["supported_share"].astype(np.float64)),
        "claims": pa.array(claims, pa.list_(pa.struct(claim))),
    }


COMMAND = Command(
    name="ground",
    about="add to each row whether its sources support its answer",
    schema=SCHEMA,
    flags=("threshold", "utf16"),
    prefix_example="predicted_",
    assumed=("question",),
    item=_row_of_file,
    columns=_columns,
    on_request={"supported_share": 'also add "supported_share", of the checked claims'},
    counts=lambda results, _: {"supported": int(results["supported"].sum())},
    summary=lambda counts: (
        f"{counts['supported']:,} supported, {counts['rows'] - counts['supported']:,} not"
    ),
)
