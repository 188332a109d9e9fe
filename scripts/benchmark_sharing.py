"""Measure how much one huge request slows the other callers of a server.

The script starts a private server, and times an "article" of 60 KB: first alone, and then while
a "book" of 16 MiB, the longest text allowed, is being scored. A text that is too long for one
forward pass goes to the server's sliced stage, which scores it a slice at a time. That stage's
memory is watched too, which needs Linux.

It prints one JSON object:

  alone, beside  the article's median seconds without the book, and with it
  slowest        the article's longest time beside the book
  calls          how often the article was scored beside the book
  peak_mb        the peak memory of the largest process of the sliced stage
  book           the book's seconds, if it finished in time
"""

import argparse
import asyncio
import itertools
import json
import re
import statistics
import time
from pathlib import Path
from typing import Any

import psutil

from wayra import AsyncWayraClient
from wayra.protocol.constants import MAX_TEXT_BYTES

_ARTICLE_BYTES = 60_000
_CALLS_ALONE = 3
_BOOK_HEAD_START_SECONDS = 0.3
_MAX_TEXTS_READ = 10_000


def text_of_size(texts: list[str], size_bytes: int) -> str:
    """Join and repeat the texts to make one of `size_bytes` in UTF-8, less any split character."""
    joined = "\n\n".join(texts).encode()
    copies = size_bytes // len(joined) + 1
    return (joined * copies)[:size_bytes].decode(errors="ignore")


def sliced_stage_peak_megabytes(task: str) -> int:
    """Return the highest peak memory among the processes of a task's sliced stage.

    They are descendants of this process, since it started the server.
    """
    peak_kibibytes = []
    for process in psutil.Process().children(recursive=True):
        if f"/{task}_sliced/" in " ".join(process.cmdline()):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_kibibytes += [int(peak) for peak in re.findall(r"VmHWM:\s*(\d+)", status)]
    return max(peak_kibibytes) * 1024 // 10**6


async def time_call(client: AsyncWayraClient, task: str, text: str) -> float:
    """Return the seconds that scoring a text takes. For NLI, the text is the premise."""
    start = time.monotonic()
    if task == "nli":
        await client.nli((text, "It rains."))
    else:
        await client.perplexity(text)
    return time.monotonic() - start


async def measure(repository: str, task: str, texts: list[str], seconds: float) -> dict[str, Any]:
    """Serve a built repository, and return the figures. The book is dropped after `seconds`."""
    article = text_of_size(texts, _ARTICLE_BYTES)
    book = text_of_size(texts, MAX_TEXT_BYTES)
    async with AsyncWayraClient.local(repository=repository) as client:
        await time_call(client, task, article)  # to warm up
        seconds_alone = [await time_call(client, task, article) for _ in range(_CALLS_ALONE)]

        book_call = asyncio.create_task(time_call(client, task, book))
        deadline = time.monotonic() + seconds
        await asyncio.sleep(_BOOK_HEAD_START_SECONDS)
        seconds_beside = [await time_call(client, task, article)]
        while not book_call.done() and time.monotonic() < deadline:
            seconds_beside.append(await time_call(client, task, article))

        figures = {
            "alone": statistics.median(seconds_alone),
            "beside": statistics.median(seconds_beside),
            "slowest": max(seconds_beside),
            "calls": len(seconds_beside),
            "peak_mb": sliced_stage_peak_megabytes(task),
        }
        if book_call.done():
            figures["book"] = book_call.result()
        else:
            book_call.cancel()
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("repository", help="a folder made by `wayra build`")
    parser.add_argument("texts", type=Path, help='JSON Lines with "text"')
    parser.add_argument("--task", choices=("perplexity", "nli"), default="perplexity")
    parser.add_argument("--seconds", type=float, default=600, help="how long to wait for the book")
    args = parser.parse_args()
    with args.texts.open(encoding="utf-8") as lines:
        texts = [json.loads(line)["text"] for line in itertools.islice(lines, _MAX_TEXTS_READ)]
    figures = asyncio.run(measure(args.repository, args.task, texts, args.seconds))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
