"""Wayra's own routes, under `/v1`. Each takes the arguments of a method of the client.

A field that a route does not know is refused, so that a misspelt option is not ignored.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Body as InBody
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag

from wayra import Claim, Classification, Entailment, Grounding, Score
from wayra.protocol.schema import Span
from wayra.protocol.zero_shot import TEMPLATE
from wayra_server.http import limits
from wayra_server.http.errors import FieldError, items_of
from wayra_server.http.routes.common import (
    Body,
    Count,
    Items,
    Labels,
    Template,
    Text,
    answer,
    as_list,
    backend_of,
    check_zero_shot_size,
)

T = TypeVar("T")

_Record = dict[str, Any]
_TextOrChat = str | list[Any] | _Record


def register(api: FastAPI) -> None:
    for path, route, result in (
        ("/v1/perplexity", perplexity, Results[PerplexityScore]),
        ("/v1/nli", nli, Results[Entailment]),
        ("/v1/classify", classify, Results[ClassifyResult]),
        ("/v1/zero-shot", zero_shot, Results[dict[str, float]]),
        ("/v1/grounding", grounding, GroundingResult | Results[GroundingResult]),
    ):
        api.post(path, response_model=result, tags=["Wayra"])(route)


class Results(BaseModel, Generic[T]):
    """A result for each item of the request, in the same order."""

    results: list[T]


class _Closed(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class PerplexityRequest(Body, _Closed):
    texts: str | Items[_TextOrChat] = Field(examples=[["El viento baja de la cordillera."]])
    contexts: str | Items[_TextOrChat] | None = Field(
        None, description="What precedes each text, or one text for all. It is not scored"
    )
    tokens: bool | None = Field(None, description="Also give each token's log-probability")
    unrepeated: bool | None = Field(None, description="Also give `unrepeated_perplexity`")
    chat: bool | None = Field(None, description="Each text is a list of messages")
    stride: Count | None = Field(None, description="Tokens that each later window scores")
    max_tokens: Count | None = Field(None, description="Score only the start of each text")


@dataclass(slots=True)
class PerplexityScore(Score):
    """How predictable a text is. A text with no tokens has a perplexity of null.

    So has a text in a script or language that a student never saw.
    """

    perplexity: float | None  # type: ignore[assignment]


async def perplexity(body: PerplexityRequest, request: Request) -> Response:
    """Measure each text's perplexity, which is lower the more predictable the text is."""
    backend = backend_of(request)
    texts = as_list(body.texts)
    if body.tokens and sum(len(str(text)) for text in texts) > limits.TOKEN_DETAIL_CHARACTERS:
        raise FieldError(
            "tokens",
            f"it is for texts of up to {limits.TOKEN_DETAIL_CHARACTERS:,} characters in all",
        )
    with items_of("texts"):
        scores = await backend.client.score(
            texts,
            contexts=body.contexts,
            tokens=bool(body.tokens),
            unrepeated=bool(body.unrepeated),
            chat=bool(body.chat),
            stride=body.stride,
            max_tokens=body.max_tokens,
            model=await backend.name("perplexity", body.model),
        )
    return answer({"results": scores})


class Pair(_Closed):
    premise: str
    hypothesis: str


class NliRequest(Body, _Closed):
    pairs: Items[Annotated[list[str], Field(min_length=2, max_length=2)] | Pair] = Field(
        examples=[[["A dog is asleep.", "An animal is resting."]]]
    )
    passages: bool | None = Field(None, description="Split every premise, not only long ones")


async def nli(body: NliRequest, request: Request) -> Response:
    """Judge whether each premise entails its hypothesis, contradicts it, or does neither."""
    backend = backend_of(request)
    pairs = [
        (pair[0], pair[1]) if isinstance(pair, list) else (pair.premise, pair.hypothesis)
        for pair in body.pairs
    ]
    name = await backend.name("nli", body.model)
    with items_of("pairs"):
        results = await backend.client.nli(pairs, passages=bool(body.passages), model=name)
    return answer({"results": results})


class ClassifyRequest(Body, _Closed):
    texts: Text | Items[Text] = Field(examples=[["A wonderful film."]])
    pairs: Text | Items[Text] | None = Field(
        None, description="Each text's second text. Either side may be one text for all"
    )
    max_tokens: Count | None = Field(None, description="Read only this many tokens")


@dataclass(slots=True)
class ClassifyResult(Classification):
    """The best label and its score, which are null for a text that a student can't score."""

    score: float | None  # type: ignore[assignment]
    scores: dict[str, float | None]  # type: ignore[assignment]


async def classify(body: ClassifyRequest, request: Request) -> Response:
    """Give each text, or pair of texts, its best label and the score of every label."""
    backend = backend_of(request)
    one_text_for_all = isinstance(body.texts, str) and isinstance(body.pairs, list)
    texts = body.texts if one_text_for_all else as_list(body.texts)
    name = await backend.name("classify", body.model)
    with items_of("pairs" if one_text_for_all else "texts"):
        results = await backend.client.classify(
            texts, body.pairs, max_tokens=body.max_tokens, model=name
        )
    return answer({"results": results})


class ZeroShotRequest(Body, _Closed):
    texts: str | Items[str] = Field(examples=[["The striker scored twice."]])
    labels: Labels = Field(examples=[["sport", "cooking"]])
    template: Template | None = Field(
        None, description="The hypothesis, with `{}` for the label", examples=[TEMPLATE]
    )
    multi_label: bool | None = Field(None, description="Score each label by itself")


async def zero_shot(body: ZeroShotRequest, request: Request) -> Response:
    """Score each text for each of the labels that you name, with an NLI model."""
    backend = backend_of(request)
    texts = as_list(body.texts)
    check_zero_shot_size("texts", len(texts), len(body.labels))
    template = TEMPLATE if body.template is None else body.template
    name = await backend.name("nli", body.model)
    with items_of("texts"):
        results = await backend.client.zero_shot(
            texts, body.labels, template, bool(body.multi_label), model=name
        )
    return answer({"results": results})


class GroundingItem(_Closed):
    answer: str | Items[str] = Field(
        description="A text, or a list of ready-made claims", examples=["It opened in 1952."]
    )
    sources: str | _Record | Items[str | _Record] = Field(
        description="Each is a text, an object with `text` and `id`, or any other object",
        examples=[["The library opened in 1952."]],
    )
    question: str | None = None


class _GroundingOptions(Body, _Closed):
    threshold: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None, description="The least confidence, or claim's score, that is supported"
    )
    utf16: bool | None = Field(None, description="Count spans as JavaScript's strings do")


class GroundingRequest(_GroundingOptions, GroundingItem):
    """One answer, with its sources."""


class GroundingBatchRequest(_GroundingOptions):
    """Several answers, each with its own sources."""

    items: Items[GroundingItem]


def _one_or_batch(body: Any) -> str:
    return "a batch" if isinstance(body, dict) and "items" in body else "one answer"


_AnyGroundingRequest = Annotated[
    Annotated[GroundingRequest, Tag("one answer")]
    | Annotated[GroundingBatchRequest, Tag("a batch")],
    Discriminator(_one_or_batch),
]


@dataclass(slots=True)
class GroundingResult:
    """How well the sources support an answer. It has the client's fields and properties."""

    supported: bool
    checked: bool
    confidence: float
    score: float
    supported_share: float
    unsupported_spans: list[Span]
    claims: list[Claim]


async def grounding(body: Annotated[_AnyGroundingRequest, InBody()], request: Request) -> Response:
    """Check whether the sources support an answer, claim by claim."""
    backend = backend_of(request)
    options: dict[str, Any] = {
        "threshold": body.threshold,
        "utf16": bool(body.utf16),
        "model": await backend.name("grounding", body.model),
    }
    if isinstance(body, GroundingRequest):
        result = await backend.client.grounding(body.answer, body.sources, body.question, **options)
        return answer(_with_properties(result))
    items = [(item.answer, item.sources, item.question) for item in body.items]
    with items_of("items"):
        results = await backend.client.grounding_many(items, **options)
    return answer({"results": list(map(_with_properties, results))})


def _with_properties(result: Grounding) -> GroundingResult:
    return GroundingResult(
        supported=result.supported,
        checked=result.checked,
        confidence=result.confidence,
        score=result.score,
        supported_share=result.supported_share,
        unsupported_spans=result.unsupported_spans,
        claims=result.claims,
    )
