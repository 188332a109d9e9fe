"""Time a 60 KB text alone and beside a 16 MiB one, and watch the sliced stage's memory."""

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
from wayra.protocol.constants import TEXT_BYTES

_ARTICLE_BYTES = 60_000


def text_of(texts: list[str], size: int) -> str:
    whole = "\n\n".join(texts).encode()
    return (whole * (size // len(whole) + 1))[:size].decode(errors="ignore")


def peak_megabytes(task: str) -> int:
    """Of the private server's sliced stages."""
    children = psutil.Process().children(recursive=True)
    stages = (each for each in children if f"/{task}_sliced/" in " ".join(each.cmdline()))
    statuses = "".join(Path(f"/proc/{each.pid}/status").read_text() for each in stages)
    return max(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) * 1024 // 10**6


async def measure(repository: str, task: str, texts: list[str], seconds: float) -> dict[str, Any]:
    async def timed(size: int) -> float:
        text, began = text_of(texts, size), time.monotonic()
        await (client.nli((text, "It rains.")) if task == "nli" else client.perplexity(text))
        return time.monotonic() - began

    async with AsyncWayraClient.local(repository=repository) as client:
        alone = [await timed(_ARTICLE_BYTES) for _ in range(4)][1:]
        book, until = asyncio.create_task(timed(TEXT_BYTES)), time.monotonic() + seconds
        await asyncio.sleep(0.3)
        beside = [await timed(_ARTICLE_BYTES)]
        while not book.done() and time.monotonic() < until:
            beside.append(await timed(_ARTICLE_BYTES))
        found = {"alone": statistics.median(alone), "beside": statistics.median(beside)}
        found |= {"slowest": max(beside), "calls": len(beside), "peak_mb": peak_megabytes(task)}
        book.cancel()
        return found | ({"book": book.result()} if book.done() else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", help="made by `wayra build`")
    parser.add_argument("texts", type=Path, help='JSON Lines with "text"')
    parser.add_argument("--task", choices=("perplexity", "nli"), default="perplexity")
    parser.add_argument(
        "--seconds", type=float, default=600, help="after which the book is dropped"
    )
    args = parser.parse_args()
    with args.texts.open(encoding="utf-8") as lines:
        texts = [json.loads(line)["text"] for line in itertools.islice(lines, 10_000)]
    print(json.dumps(asyncio.run(measure(args.repository, args.task, texts, args.seconds))))


if __name__ == "__main__":
    main()
