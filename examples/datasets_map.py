"""Add a perplexity column to a Hugging Face dataset, in several processes.

    WAYRA_URL=localhost:8001 python examples/datasets_map.py examples/texts.jsonl scored.parquet
    python examples/datasets_map.py examples/texts.jsonl scored.parquet student/

Each process gets a copy of the client. In the first form they share one server. In the second,
each runs the named model itself, and there is no server.
"""

import sys

from datasets import Dataset

from wayra import WayraClient


def main(input_file: str, output_file: str, model: str | None = None) -> None:
    client = WayraClient.in_process(perplexity=model) if model else WayraClient()
    # `datasets` caches a result under a hash of the function, which takes in the client. After
    # info() the client knows its models, so another model's scores are never read from the cache.
    client.info()

    def add_perplexity(batch: dict[str, list]) -> dict[str, list]:
        return {"perplexity": client.perplexity(batch["text"])}

    scored = Dataset.from_json(input_file).map(add_perplexity, batched=True, num_proc=4)
    scored.to_parquet(output_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
