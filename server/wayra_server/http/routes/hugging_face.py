"""`POST /`, as `huggingface_hub.InferenceClient` sends text and zero-shot classification to it.

The scores are those of transformers' pipelines, which Hugging Face's own endpoints run.
"""

from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from wayra import ModelInfo
from wayra.protocol.zero_shot import TEMPLATE
from wayra_core.arrays import sigmoid
from wayra_server.http.errors import EmptyFieldError, items_of
from wayra_server.http.routes.common import (
    Backend,
    Body,
    Count,
    Items,
    Labels,
    Prediction,
    Template,
    answer,
    as_list,
    backend_of,
    best_first,
    check_zero_shot_size,
    softmax,
)

_Predictions = list[list[dict[str, Any]]]


def register(api: FastAPI) -> None:
    predictions = list[Prediction] | list[list[Prediction]]
    api.post("/", response_model=predictions, tags=["huggingface_hub"])(infer)


class Parameters(BaseModel):
    model_config = ConfigDict(strict=True)

    top_k: Count | None = None
    function_to_apply: Literal["sigmoid", "softmax", "none"] | None = None
    candidate_labels: Labels | None = Field(None, description="With these, the call is zero-shot")
    hypothesis_template: Template | None = None
    multi_label: bool | None = None


class InferenceRequest(Body):
    inputs: str | Items[str] = Field(examples=["A wonderful film."])
    parameters: Parameters | None = None


async def infer(body: InferenceRequest, request: Request, model: str | None = None) -> Response:
    """Classify texts: into `candidate_labels` if there are any, and else with the classifier.

    `InferenceClient` can't put a model in the body, so it may be in the URL, as `?model=NAME`.
    """
    backend = backend_of(request)
    texts = as_list(body.inputs)
    if not texts:
        raise EmptyFieldError("inputs", "it cannot be empty")
    parameters = body.parameters or Parameters.model_validate({})
    with items_of("inputs"):
        if parameters.candidate_labels is None:
            return answer(await _classify(backend, texts, parameters, body.model or model))
        predictions = await _zero_shot(backend, texts, parameters, body.model or model)
    # For one text, the client expects a list in a list above, and a plain list here.
    return answer(predictions[0] if isinstance(body.inputs, str) else predictions)


async def _classify(
    backend: Backend, texts: list[str], parameters: Parameters, model: str | None
) -> _Predictions:
    name = await backend.name("classify", model)
    description = await backend.client.model_info("classify", name)
    scores, _ = await backend.logits(texts, name)
    function = parameters.function_to_apply or _usual_function(description)
    if function != "none":
        scores = sigmoid(scores) if function == "sigmoid" else softmax(scores)
    return [best_first(description.labels, row)[: parameters.top_k] for row in scores.tolist()]


def _usual_function(model: ModelInfo) -> str:
    """Choose as transformers' pipeline does. A student of numbers gives those, and no logit."""
    has_one_output = len(model.labels) == 1
    if model.problem_type == "multi_label_classification":
        return "sigmoid"
    if model.problem_type == "regression" or (model.student and has_one_output):
        return "none"
    return "sigmoid" if has_one_output else "softmax"


async def _zero_shot(
    backend: Backend, texts: list[str], parameters: Parameters, model: str | None
) -> _Predictions:
    labels = parameters.candidate_labels or []
    check_zero_shot_size("inputs", len(texts), len(labels))
    results = await backend.client.zero_shot(
        texts,
        labels,
        parameters.hypothesis_template or TEMPLATE,
        bool(parameters.multi_label),
        model=await backend.name("nli", model),
    )
    return [best_first(list(scores), list(scores.values())) for scores in results]
