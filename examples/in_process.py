"""Add a perplexity column to a Hugging Face dataset, with the model in this process and no server.

    python examples/in_process.py examples/texts.jsonl scored.parquet [MODEL]

It needs `wayra[models]` and `datasets`. MODEL is a hub name or a folder, such as a student's.

The same client works in a datatrove pipeline, as `PerplexityScorer(client)`. Each process that
gets a copy of the client loads the model again. To let many processes share one copy of a large
model, call a server, as examples/datasets_map.py does.
"""

import sys

from datasets import Dataset

from wayra import WayraClient


def main(input_file: str, output_file: str, model: str = "HuggingFaceTB/SmolLM2-135M") -> None:
    # This runs on the GPU if there is one, and otherwise on the CPU.
    with WayraClient.in_process(perplexity=model) as client:

        def add_perplexity(batch: dict[str, list]) -> dict[str, list]:
            return {"perplexity": client.perplexity(batch["text"])}

        scored = Dataset.from_json(input_file).map(add_perplexity, batched=True)
    scored.to_parquet(output_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
