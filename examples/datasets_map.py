"""Add a perplexity column to a Hugging Face dataset, in four processes that share one server.

    WAYRA_URL=localhost:8001 python examples/datasets_map.py examples/texts.jsonl scored.parquet

Each process gets a copy of the client, and opens a connection of its own. To score with no server,
see examples/in_process.py.
"""

import sys

from datasets import Dataset

from wayra import WayraClient


def main(input_file: str, output_file: str) -> None:
    client = WayraClient()
    # `datasets` caches a result under a hash of the function, which takes in the client. After
    # info() the client knows its models, so another model's scores are never read from the cache.
    client.info()

    def add_perplexity(batch: dict[str, list]) -> dict[str, list]:
        return {"perplexity": client.perplexity(batch["text"])}

    scored = Dataset.from_json(input_file).map(add_perplexity, batched=True, num_proc=4)
    scored.to_parquet(output_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
