"""One read-only pass over a corpus, under a progress bar.

Percentiles, the report, `wayra evaluate` and `--sample` all look at every row and write none, so
they use this in place of a resumable job. A source is one input, which is usually a file.
"""

from collections.abc import Iterator, Sequence

from wayra.corpus.read import readers
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.terminal import progress_bar


def scan(
    sources: Sequence[Source], read_options: readers.ReadOptions, quiet: bool
) -> Iterator[tuple[Rows, Source]]:
    """Yield every batch of rows in order, together with the source that it came from."""
    with progress_bar([source.size for source in sources], quiet=quiet) as progress:
        for source in sources:
            bytes_read = 0.0
            for rows, end_offset in readers.read(source, read_options):
                yield rows, source
                progress.update(end_offset - bytes_read)
                bytes_read = end_offset
