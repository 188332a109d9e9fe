"""The routes of Hugging Face's text-embeddings-inference (TEI) that serve classifiers.

They follow TEI's conventions, and not those of Wayra's client: a model with one output is given a
sigmoid, and any other a softmax, unless `raw_scores` is set.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, Field

from wayra import InputError, ModelInfo
from wayra.protocol.classify import require_reranker
from wayra.protocol.constants import BYTES_PER_TOKEN
from wayra.protocol.schema import Array
from wayra_core.arrays import sigmoid
from wayra_server.http import limits
from wayra_server.http.errors import EmptyFieldError, FieldError, items_of
from wayra_server.http.routes.common import (
    Backend,
    Body,
    Items,
    Prediction,
    Text,
    answer,
    backend_of,
    best_first,
    softmax,
)

_TextOrPair = Annotated[list[str], Field(min_length=1, max_length=2)]
_OnePair = Annotated[Items[str], Field(json_schema_extra={"maxItems": 2})]
"""`predict` itself refuses a longer list of texts, so that it can say what to write instead."""


def register(api: FastAPI) -> None:
    tags: list[str] = ["text-embeddings-inference"]
    predictions = list[Prediction] | list[list[Prediction]]
    api.post("/rerank", response_model=list[RankedText], tags=[*tags])(rerank)
    api.post("/predict", response_model=predictions, tags=[*tags])(predict)
    api.get("/info", response_model=Info, tags=[*tags])(info)


class _Options(Body):
    truncate: bool | None = Field(None, description="If false, refuse an input that is too long")
    truncation_direction: Literal["Right", "right", "Left", "left"] | None = None
    raw_scores: bool | None = Field(None, description="Give the model's outputs unchanged")


class RerankRequest(_Options):
    query: Text = Field(examples=["What is the capital of Peru?"])
    texts: Items[str] = Field(examples=[["Llamas eat grass.", "Lima is the capital of Peru."]])
    return_text: bool | None = None


class RankedText(BaseModel):
    index: int
    score: float
    text: str | None = None


async def rerank(body: RerankRequest, request: Request) -> Response:
    """Order texts by how well each answers the query."""
    backend = backend_of(request)
    if not body.texts:
        raise EmptyFieldError("texts", "it cannot be empty")
    name = await backend.name("classify", body.model)
    model = await backend.client.model_info("classify", name)
    require_reranker(model)
    with items_of("texts"):
        pairs = [(body.query, text) for text in body.texts]
        scores = (await _scores(backend, pairs, name, model, body))[:, 0]
    ranks = []
    for index in np.argsort(-scores, kind="stable").tolist():
        rank = {"index": index, "score": float(scores[index])}
        ranks.append(rank | {"text": body.texts[index]} if body.return_text else rank)
    return answer(ranks)


class PredictRequest(_Options):
    inputs: str | _OnePair | Items[_TextOrPair] = Field(
        description="A text, a pair `[a, b]`, or a batch such as `[[text], [a, b]]`",
        examples=["A wonderful film."],
    )


async def predict(body: PredictRequest, request: Request) -> Response:
    """Score every label, best first. A list of two texts is one pair, and not a batch."""
    backend = backend_of(request)
    if not body.inputs:
        raise EmptyFieldError("inputs", "it cannot be empty")
    inputs = [body.inputs] if isinstance(body.inputs, str) else body.inputs
    is_batch = isinstance(inputs[0], list)
    if not is_batch and len(inputs) > 2:
        raise FieldError("inputs", "a list of texts is one pair; write a batch as [[a], [b], [c]]")
    items = [list(item) for item in inputs] if is_batch else [list(map(str, inputs))]
    for index, item in enumerate(items):
        if not any(item):
            raise EmptyFieldError(f"inputs[{index}]", "it cannot be empty", index)
    name = await backend.name("classify", body.model)
    model = await backend.client.model_info("classify", name)

    # One call of the client holds either single texts or pairs.
    singles = {index: item[0] for index, item in enumerate(items) if len(item) == 1}
    pairs = {index: (item[0], item[1]) for index, item in enumerate(items) if len(item) == 2}
    scores = np.empty((len(items), len(model.labels)))
    for positions, group in (([*singles], [*singles.values()]), ([*pairs], [*pairs.values()])):
        try:
            if group:
                scores[positions] = await _scores(backend, group, name, model, body)
        except InputError as error:
            if error.index is None or not is_batch:
                raise FieldError("inputs", error.reason) from None
            index = positions[error.index]
            raise FieldError(f"inputs[{index}]", error.reason, index) from None
    predictions = [best_first(model.labels, row) for row in scores.tolist()]
    return answer(predictions if is_batch else predictions[0])


async def _scores(
    backend: Backend,
    items: Sequence[str] | Sequence[tuple[str, str]],
    name: str | None,
    model: ModelInfo,
    options: _Options,
) -> Array:
    """Return the `[items, labels]` scores, with TEI's truncation and its activation."""
    from_left = options.truncation_direction in ("Left", "left") and not model.student
    logits, truncated = await backend.logits(items, name, truncate_left=from_left)
    if options.truncate is False and truncated.any():
        reason = f"it must have at most {model.window} tokens, since `truncate` is false"
        raise InputError(reason, int(truncated.argmax()))
    if options.raw_scores:
        return logits
    return sigmoid(logits) if len(model.labels) == 1 else softmax(logits)


@dataclass
class LabelMaps:
    id2label: dict[str, str]
    label2id: dict[str, int]


@dataclass
class Info:
    """TEI's description of the default classifier, or of the first model if there is none."""

    model_id: str
    model_sha: str
    model_dtype: str
    served_model_name: str
    model_type: dict[str, LabelMaps]
    max_concurrent_requests: int
    max_input_length: int
    max_batch_tokens: int
    max_batch_requests: None
    max_client_batch_size: int
    auto_truncate: bool
    tokenization_workers: int
    version: str
    sha: None
    docker_label: None
    engine: str
    models: dict[str, ModelInfo]


async def info(request: Request) -> Response:
    """Describe the default classifier as TEI does, and every served model under `models`."""
    server = await backend_of(request).info()
    served_name = "classify" if "classify" in server.models else next(iter(server.models))
    model = server.models[served_name]
    label_maps = LabelMaps(
        id2label={str(number): label for number, label in enumerate(model.labels)},
        label2id={label: number for number, label in enumerate(model.labels)},
    )
    description = Info(
        model_id=model.name,
        model_sha=model.revision,
        model_dtype=server.dtype,
        served_model_name=served_name,
        model_type={"reranker" if len(model.labels) == 1 else "classifier": label_maps},
        max_concurrent_requests=server.limits.queue_length,
        max_input_length=model.window,
        max_batch_tokens=model.batch_bytes // BYTES_PER_TOKEN,
        max_batch_requests=None,
        max_client_batch_size=limits.ITEMS,
        auto_truncate=True,
        tokenization_workers=1,  # TEI's clients require the field, and Wayra has no such number
        version=server.version,
        sha=None,
        docker_label=None,
        engine=server.engine,
        models=server.models,
    )
    return answer(description)
