"""The rerank routes of Cohere's API, in both its versions. Jina's has the same form."""

import json
import uuid
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, Field

from wayra_core.arrays import sigmoid
from wayra_server.http.errors import EmptyFieldError, FieldError, items_of
from wayra_server.http.routes.common import Body, Count, Items, Text, answer, backend_of

_Document = str | dict[str, Any]


def register(api: FastAPI) -> None:
    for path in ("/v1/rerank", "/v2/rerank"):
        api.post(path, response_model=CohereRerankResponse, tags=["Cohere and Jina"])(rerank)


class CohereRerankRequest(Body):
    query: Text = Field(examples=["What is the capital of Peru?"])
    documents: Items[_Document] = Field(
        description="Each is a text, or an object with `text` or with the `rank_fields`",
        examples=[["Llamas eat grass.", "Lima is the capital of Peru."]],
    )
    top_n: Count | None = None
    rank_fields: list[str] | None = Field(
        None, max_length=100, description="The keys of each object to read, in this order"
    )
    return_documents: bool | None = None
    max_tokens_per_doc: Count | None = Field(
        None, description="The most tokens to read of the query and a document together"
    )


class RankedDocument(BaseModel):
    index: int
    relevance_score: float
    document: dict[str, Any] | None = None


class CohereRerankResponse(BaseModel):
    id: str
    model: str
    results: list[RankedDocument]
    meta: dict[str, Any]


async def rerank(body: CohereRerankRequest, request: Request) -> Response:
    """Order documents by how well each answers the query, with scores from 0 to 1."""
    backend = backend_of(request)
    if not body.documents:
        raise EmptyFieldError("documents", "it cannot be empty")
    keys = list(dict.fromkeys(body.rank_fields or ["text"]))
    texts = [_text_of(document, keys, index) for index, document in enumerate(body.documents)]
    name = await backend.name("classify", body.model)
    model = await backend.client.model_info("classify", name)
    # Clients send a large limit by default. Left unset, a small call can take the direct route.
    max_tokens = body.max_tokens_per_doc
    if max_tokens is not None and max_tokens >= model.window:
        max_tokens = None
    with items_of("documents"):
        ranks = await backend.client.rerank(
            body.query, texts, body.top_n, max_tokens=max_tokens, model=name
        )

    scores = sigmoid(np.array([rank.score for rank in ranks])).tolist()
    results = []
    for rank, score in zip(ranks, scores, strict=True):
        result = {"index": rank.index, "relevance_score": score}
        if body.return_documents:
            document = body.documents[rank.index]
            result["document"] = {"text": document} if isinstance(document, str) else document
        results.append(result)
    content = {
        "id": str(uuid.uuid4()),
        "model": model.name,
        "results": results,
        "meta": {"api_version": {"version": "2" if request.scope["path"] == "/v2/rerank" else "1"}},
    }
    try:
        return answer(content)
    except (UnicodeEncodeError, RecursionError):
        reason = "one can't be sent back, as it has a lone surrogate or is nested too deeply"
        raise FieldError("documents", reason) from None


def _text_of(document: _Document, keys: list[str], index: int) -> str:
    """Return what the model reads of a document: an object's values at `keys`, a line each."""
    if isinstance(document, str):
        return document
    values = [document[key] for key in keys if document.get(key) is not None]
    if not values:
        raise FieldError(f"documents[{index}]", f"it has no {' or '.join(map(repr, keys))}", index)
    return "\n".join(
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for value in values
    )
