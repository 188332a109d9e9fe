"""Score a folder of JSON Lines with datatrove, and keep the texts below a perplexity.

WAYRA_URL=localhost:8001 python examples/datatrove_pipeline.py raw kept 100
"""

import sys

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

from wayra.datatrove import PerplexityScorer


def main(source: str, target: str, highest: float) -> None:
    def is_fluent(document: Document) -> bool:
        perplexity = document.metadata["perplexity"]
        return perplexity is not None and perplexity <= highest

    pipeline = [
        JsonlReader(source),
        PerplexityScorer(),
        LambdaFilter(is_fluent),
        JsonlWriter(target),
    ]
    LocalPipelineExecutor(pipeline, tasks=2, logging_dir=f"{target}-logs").run()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
