"""Callers are kept apart: in shared memory, and in their turns at the model."""

import asyncio
import re
import stat
import time
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton

import benchmark_sharing
import tiny
from plain_triton import plain_triton
from servers import Server
from wayra import AsyncWayraClient, DeadlineError, WayraClient

pytestmark = pytest.mark.slow


def modes(pid):
    regions = set(re.findall(r"/dev/shm/\S+$", Path(f"/proc/{pid}/maps").read_text(), re.MULTILINE))
    return {stat.S_IMODE(Path(each).stat().st_mode) for each in regions}


def test_no_other_user_can_read_the_shared_memory(server, repository):
    assert modes(server.triton().pid) == {0o600}
    with plain_triton(repository) as plain:
        assert modes(plain.pid) == {0o600}


def test_an_article_is_not_held_up_by_a_book_that_takes_bounded_memory(built):
    found = asyncio.run(benchmark_sharing.measure(built("llama"), "perplexity", tiny.CORPUS, 25))
    assert found["beside"] < 3 * found["alone"] and found["peak_mb"] < 600


def test_nor_by_any_number_of_books(built):
    async def article_among_books(url):
        async with AsyncWayraClient(url) as client:
            books = [asyncio.create_task(client.perplexity("1 " * 10**6)) for _ in range(8)]
            await asyncio.sleep(1)
            await client.perplexity("1 " * 30_000)
            await client.perplexity("1 " * 10**6, max_tokens=50)
            return sum(not book.cancel() for book in books)

    with Server("--repository", built("llama")) as server:
        assert asyncio.run(article_among_books(server.url)) == 0


def test_the_ensemble_tokenizes_nothing_that_it_must_refuse(server):
    texts = np.array([b"1 " * 2**22] * 3, object)
    text, began = (
        triton.InferInput("text", [3], "BYTES").set_data_from_numpy(texts),
        time.monotonic(),
    )
    with pytest.raises(triton.InferenceServerException, match="perplexity_sliced"):
        triton.InferenceServerClient(server.url).infer("perplexity", [text])
    assert time.monotonic() - began < 5


def test_a_cancelled_book_is_not_tokenized_to_its_end(server):
    with pytest.raises(DeadlineError):
        WayraClient(server.url, timeout=1.5).perplexity("1 " * 2**23)
    stage = server.stage("perplexity_sliced")
    before = stage.cpu_times().user
    time.sleep(4)
    assert stage.cpu_times().user - before < 2
