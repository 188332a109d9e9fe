"""Add perplexity to a Hugging Face dataset, in four processes.

WAYRA_URL=localhost:8001 python examples/datasets_map.py examples/texts.jsonl scored.parquet
"""

import sys

from datasets import Dataset

from wayra import WayraClient


def main(source: str, target: str) -> None:
    client = WayraClient()
    # The client is hashed into the cache's key. After this call that includes the model.
    client.info()
    scored = Dataset.from_json(source).map(
        lambda batch: {"perplexity": client.perplexity(batch["text"])}, batched=True, num_proc=4
    )
    scored.to_parquet(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
