"""Make calls of every kind to a server of the tiny models, and print the results as JSON."""

import asyncio
import json
import sys
from dataclasses import asdict

from wayra import AsyncWayraClient, InputError, WayraClient

TEXTS = ["The river runs past the old mill.", "", "¿Dónde está la estación? 🌬️"]
PAIRS = [("A dog sleeps at her feet.", "A dog sleeps."), ("Não há pão.", "Há pão.")]
SOURCES = ["The mill opened in 1952. Children play there.", "A woman reads. A dog sleeps."]
LONG = " ".join(f"Mill {n} has {n * n} dogs in the old park." for n in range(130))
TOO_LONG = ("A dog sleeps.", "x" * 99)
"""Only the server knows that this hypothesis leaves no room for a premise."""


def refusal(call, *args, **options):
    try:
        call(*args, **options)
    except InputError as error:
        return {"index": error.index, "has a reason": bool(error.reason)}
    raise AssertionError("the call was not refused")


def blocking(client):
    return {
        "perplexity": client.perplexity(TEXTS).tolist(),
        "score": client.score(TEXTS),
        "score of many": list(client.iter_score(TEXTS * 30)),
        "contexts": client.score(TEXTS, contexts=["El río", "a", ""]),
        "tokens": client.score(TEXTS, tokens=True),
        "max_tokens": client.score(TEXTS, max_tokens=3),
        "stride": client.score(LONG[:300], stride=16),
        "sliced score": client.score(LONG[:1000], stride=1, tokens=True),
        "nli": client.nli(PAIRS),
        "nli of many": list(client.iter_nli(PAIRS * 30)),
        "passages": client.nli([(source, "A dog sleeps.") for source in SOURCES], passages=True),
        "sliced nli": client.nli((LONG, "Mill 7 has 49 dogs.")),
        "zero_shot": client.zero_shot(TEXTS[0], ["rivers", "dogs"]),
        "multi_label": client.zero_shot(TEXTS, ["rivers", "dogs"], "On {}.", multi_label=True),
        "grounding": client.grounding("The mill opened in 1952. A dog sleeps.", SOURCES),
        "small refusal": refusal(client.nli, [*PAIRS, TOO_LONG]),
        "refusal": refusal(client.nli, [PAIRS[0], TOO_LONG, PAIRS[1]], passages=True),
    }


async def awaited(url):
    async with AsyncWayraClient(url) as client:
        return {
            "async score": await client.score(TEXTS, max_tokens=3),
            "async nli": [each async for each in client.iter_nli(PAIRS)],
        }


if __name__ == "__main__":
    with WayraClient(sys.argv[1]) as client:
        print(json.dumps(blocking(client) | asyncio.run(awaited(sys.argv[1])), default=asdict))
