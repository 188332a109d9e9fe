"""Checks that other products' own Python clients get from a server what its routes give.

    python scripts/check_http_clients.py http://localhost:8000

The server's default classifier must be a reranker. These clients are too heavy for the `dev` extra,
so install them in an environment of their own, which needs nothing of Wayra:

    pip install cohere langchain-cohere llama-index-postprocessor-cohere-rerank
    pip install llama-index-postprocessor-jinaai-rerank llama-index-postprocessor-tei-rerank
"""

import math
import os
import sys
from collections.abc import Callable
from typing import Any

import cohere
import requests
from langchain_cohere import CohereRerank as LangChainCohere
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.postprocessor.cohere_rerank import CohereRerank as LlamaIndexCohere
from llama_index.postprocessor.jinaai_rerank import JinaRerank
from llama_index.postprocessor.tei_rerank import TextEmbeddingInference

QUERY = "What is the capital of Peru?"
DOCUMENTS = ["Llamas eat grass.", "Lima is the capital of Peru.", "O rio subiu."]
TOP_N = 2

Ranking = list[tuple[str, float]]
"""The best documents, each with its score from 0 to 1."""


def expected_ranking(url: str, token: str) -> Ranking:
    """Rank by the raw scores of Wayra's own route, which the tests compare with its client."""
    answer = requests.post(
        f"{url}/v1/classify",
        json={"texts": QUERY, "pairs": DOCUMENTS},
        headers={"Authorization": f"Bearer {token}"},
        timeout=60,
    )
    answer.raise_for_status()
    scores = [1 / (1 + math.exp(-result["score"])) for result in answer.json()["results"]]
    return sorted(zip(DOCUMENTS, scores, strict=True), key=lambda pair: -pair[1])[:TOP_N]


def with_cohere(client: Any) -> Ranking:
    answer = client.rerank(model="classify", query=QUERY, documents=DOCUMENTS, top_n=TOP_N)
    return [(DOCUMENTS[result.index], result.relevance_score) for result in answer.results]


def with_langchain(compressor: Any) -> Ranking:
    documents = compressor.compress_documents(list(map(Document, DOCUMENTS)), QUERY)
    return [(each.page_content, each.metadata["relevance_score"]) for each in documents]


def with_llama_index(postprocessor: Any) -> Ranking:
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in DOCUMENTS]
    return [(x.text, x.score) for x in postprocessor.postprocess_nodes(nodes, query_str=QUERY)]


def main(url: str) -> int:
    token = os.environ.get("WAYRA_TOKEN") or "unused"
    common = {"model": "classify", "top_n": TOP_N}
    clients: dict[str, Callable[[], Ranking]] = {
        "Cohere's SDK, v1": lambda: with_cohere(cohere.Client(token, base_url=url)),
        "Cohere's SDK, v2": lambda: with_cohere(cohere.ClientV2(token, base_url=url)),
        "LangChain, Cohere": lambda: with_langchain(
            LangChainCohere(base_url=url, cohere_api_key=token, **common)
        ),
        "LlamaIndex, Cohere": lambda: with_llama_index(
            LlamaIndexCohere(base_url=url, api_key=token, **common)
        ),
        "LlamaIndex, Jina": lambda: with_llama_index(
            JinaRerank(base_url=f"{url}/v1", api_key=token, **common)
        ),
        "LlamaIndex, TEI": lambda: with_llama_index(
            TextEmbeddingInference(base_url=url, auth_token=f"Bearer {token}", top_n=TOP_N)
        ),
    }
    expected = expected_ranking(url, token)
    failures = 0
    for name, rank in clients.items():
        found = rank()
        agrees = len(found) == len(expected) and all(
            text == expected_text and math.isclose(score, expected_score, abs_tol=1e-3)
            for (text, score), (expected_text, expected_score) in zip(found, expected, strict=True)
        )
        print(f"{name}: {'agrees' if agrees else f'gave {found}, and not {expected}'}")
        failures += not agrees
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1].rstrip("/")))
