"""What the routes share: the client, the types of common fields, and the writing of answers."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict, Field

from wayra import AsyncWayraClient, ServerInfo
from wayra.protocol import names
from wayra.protocol.constants import MAX_TEXT_BYTES
from wayra.protocol.errors import UnknownModelError
from wayra.protocol.schema import Array
from wayra_server.http import limits
from wayra_server.http.errors import FieldError, NoSuchModelError

T = TypeVar("T")

_MAX_QUOTED_CHARACTERS = 200

Items = Annotated[list[T], Field(max_length=limits.ITEMS, fail_fast=True)]
Text = Annotated[str, Field(max_length=MAX_TEXT_BYTES)]
"""A string that pydantic checks to be valid Unicode, as it does any that has a limit.

Both sides of a pair have this type, since the client's error would name only the pair.
"""
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Labels = Annotated[
    list[Annotated[str, Field(max_length=limits.LABEL_CHARACTERS)]],
    Field(min_length=1, max_length=limits.LABELS, fail_fast=True),
]
Template = Annotated[str, Field(max_length=limits.TEMPLATE_CHARACTERS)]


class Body(BaseModel):
    """The base of every request's body. An optional field that is null has its default."""

    model_config = ConfigDict(strict=True)

    model: str | None = Field(
        None, description="A NAME, a served name such as `nli-es`, or the checkpoint's name"
    )


class Backend:
    """The worker's client of Triton, and what it knows of the served models."""

    def __init__(self, client: AsyncWayraClient) -> None:
        self.client = client
        self._info: ServerInfo | None = None
        self._choices: dict[str, dict[str, str | None]] = {}

    async def info(self) -> ServerInfo:
        """Describe the models. They stay the same for as long as `wayra serve` runs."""
        if self._info is None:
            self._info = await self.client.info()
        return self._info

    async def name(self, task: str, model: str | None) -> str | None:
        """Turn a request's `model` into the NAME that the client takes, or None for the default.

        Raises:
            NoSuchModelError: No such model is served. The message lists what `model` may be.
        """
        if task not in self._choices:
            self._choices[task] = await self._list_choices(task)
        choices = self._choices[task]
        if not choices:
            raise NoSuchModelError(
                f"this server has no {task} model; start it with --{task} MODEL, or give that to "
                "`wayra build`"
            )
        if model and model not in choices:
            raise NoSuchModelError(
                f"this server has no {task} model named {model[:_MAX_QUOTED_CHARACTERS]!r}; leave "
                f"`model` out for the default, or give one of: {', '.join(choices)}"
            )
        return choices[model] if model else None

    async def _list_choices(self, task: str) -> dict[str, str | None]:
        """Map each value that a task's `model` may have to its NAME.

        A value is a NAME, a served name or a checkpoint's name. Where two clash, the earlier wins.
        """
        checkpoints = {}
        for served_name in names.owners((await self.info()).models):
            if names.task_of(served_name) == task:
                name = names.name_of(served_name)
                with suppress(UnknownModelError):  # NLI models need not be lent to grounding
                    checkpoints[name] = (await self.client.model_info(task, name)).name
        choices: dict[str, str | None] = {name: name for name in checkpoints if name}
        for name in checkpoints:
            choices.setdefault(names.served_as(task, name), name)
        for name, checkpoint in checkpoints.items():
            choices.setdefault(checkpoint, name)
        return choices

    async def logits(
        self, items: Sequence[str] | Sequence[tuple[str, str]], name: str | None, **options: Any
    ) -> tuple[Array, Array]:
        """Return a classifier's `[items, labels]` logits, and whether each item was truncated."""
        inputs = ("text",) if isinstance(items[0], str) else ("text", "text_pair")
        call = self.client.iter_batches("classify", items, inputs=inputs, model=name, **options)
        batches = [batch async for batch in call]
        for batch in batches:
            batch.raise_first_error()
        logits = np.concatenate([batch.outputs["logits"] for batch in batches], dtype=np.float64)
        return logits, np.concatenate([batch.outputs["truncated"] for batch in batches])


def backend_of(request: Request) -> Backend:
    """Return the worker's backend. FastAPI's `Depends` would add to the time of every call."""
    backend: Backend = request.app.state.backend
    return backend


def answer(content: Any) -> Response:
    """Write an answer as JSON, in which msgspec makes a number that is not finite null."""
    return Response(msgspec.json.encode(content), media_type="application/json")


def as_list(texts: str | list[T]) -> list[str] | list[T]:
    return [texts] if isinstance(texts, str) else texts


def check_zero_shot_size(field: str, text_count: int, label_count: int) -> None:
    """Refuse a zero-shot request that is small to send, but is a vast number of pairs."""
    if text_count * label_count > limits.ZERO_SHOT_PAIRS:
        raise FieldError(
            field,
            f"{text_count:,} texts with {label_count:,} labels are more than the limit of "
            f"{limits.ZERO_SHOT_PAIRS:,} pairs",
        )


def softmax(logits: Array) -> Array:
    with np.errstate(invalid="ignore"):
        log_total = np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    probabilities: Array = np.exp(logits - log_total)
    return probabilities


class Prediction(BaseModel):
    """One label with its score."""

    label: str
    score: float | None = Field(description="Null for a text that a student can't score")


def best_first(labels: list[str], scores: list[float]) -> list[dict[str, Any]]:
    """Return a `Prediction`, as a dict, for each label."""
    ranked = sorted(zip(labels, scores, strict=True), key=lambda pair: -pair[1])
    return [{"label": label, "score": score} for label, score in ranked]
