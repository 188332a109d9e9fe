"""Turn Common Crawl's WET files into a finished corpus with datatrove, with no server.

    python examples/datatrove_crawl.py crawl/ student/ cutoffs.json corpus/ [WORKERS]

It cleans each page, scores it with a student, applies saved cut-offs, and then removes duplicates
with datatrove's MinHash. docs/scale-out.md says how to install it, and how to get the student and
the cut-offs. The result is in corpus/final. corpus/kept has the rows that these commands keep:

    wayra score crawl/ --clean --signals --model student/ -o scored/
    wayra filter scored/ --cutoffs cutoffs.json -o kept/
"""

import os
import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import (
    MinhashConfig,
    MinhashDedupBuckets,
    MinhashDedupCluster,
    MinhashDedupFilter,
    MinhashDedupSignature,
)
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.hashing import HashConfig
from datatrove.utils.word_tokenizers import WordTokenizer

from wayra import WayraClient
from wayra.corpus import Cutoffs
from wayra.datatrove import Cleaner, CutoffsFilter, PerplexityScorer, SignalsScorer, WetReader


class SpaceTokenizer(WordTokenizer):
    """Cuts words at spaces, in any language that has them. datatrove's default needs spaCy."""

    def word_tokenize(self, text: str) -> list[str]:
        return text.split()

    def sent_tokenize(self, text: str) -> list[str]:
        return [text]

    def span_tokenize(self, text: str) -> list[tuple[int, int]]:
        return [(0, len(text))]


def main(crawl: str, student: str, cutoffs_file: str, out: str, workers: int) -> None:
    client = WayraClient.in_process(perplexity=student)
    cutoffs = Cutoffs.load(cutoffs_file)
    cutoffs.check(client)

    def run(name: str, tasks: int, *pipeline: object) -> None:
        """Run one stage. After an interruption, datatrove skips the tasks that it has finished."""
        LocalPipelineExecutor(
            list(pipeline),
            tasks=tasks,
            workers=min(tasks, workers),
            logging_dir=f"{out}/logs/{name}",
            start_method="spawn",
        ).run()

    reader = WetReader(crawl, glob_pattern="**/*.wet*")
    file_count = len(reader.data_folder.list_files(glob_pattern=reader.glob_pattern))
    if not file_count:
        sys.exit(f"{crawl} has no WET files")
    run(
        "select",
        file_count,
        reader,
        Cleaner(),
        PerplexityScorer(client, unrepeated=True),
        SignalsScorer(),
        CutoffsFilter(cutoffs, exclusion_writer=JsonlWriter(f"{out}/dropped")),
        JsonlWriter(f"{out}/kept"),
    )

    # datatrove's default hash needs an older xxhash than pip would choose.
    config = MinhashConfig(hash_config=HashConfig(hash_fc="sha1"))
    kept = JsonlReader(f"{out}/kept")
    sign = MinhashDedupSignature(f"{out}/signatures", config, language=SpaceTokenizer())
    pair = MinhashDedupBuckets(f"{out}/signatures", f"{out}/pairs", config=config)
    cluster = MinhashDedupCluster(f"{out}/pairs", f"{out}/duplicates", config=config)
    drop_duplicates = MinhashDedupFilter(f"{out}/duplicates")
    # MinHash names a document by its task and its position, so both readings need the same tasks.
    run("sign", file_count, kept, sign)
    run("pair", config.num_buckets, pair)
    run("cluster", 1, cluster)
    run("deduplicate", file_count, kept, drop_duplicates, JsonlWriter(f"{out}/final"))


if __name__ == "__main__":
    main(*sys.argv[1:5], workers=int(sys.argv[5]) if sys.argv[5:] else os.cpu_count() or 1)
