"""Score a folder of JSON Lines with datatrove, and keep the texts up to some perplexity.

    WAYRA_URL=localhost:8001 python examples/datatrove_pipeline.py raw kept 100

This reads the folder `raw`, and writes the documents whose perplexity is at most 100 to `kept`.
To score with no server, give the step a client: `PerplexityScorer(WayraClient.in_process())`.
"""

import sys

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

from wayra.datatrove import PerplexityScorer


def main(input_folder: str, output_folder: str, max_perplexity: float) -> None:
    def is_fluent(document: Document) -> bool:
        perplexity = document.metadata["perplexity"]  # None if the text could not be scored
        return perplexity is not None and perplexity <= max_perplexity

    pipeline = [
        JsonlReader(input_folder),
        PerplexityScorer(),  # each task connects to $WAYRA_URL
        LambdaFilter(is_fluent),
        JsonlWriter(output_folder),
    ]
    LocalPipelineExecutor(pipeline, tasks=2, logging_dir=f"{output_folder}-logs").run()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
