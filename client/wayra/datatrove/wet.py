"""A datatrove reader of Common Crawl's WET files, which gives the rows that the commands read.

A WET file holds the plain text that was extracted from each page of a crawl.
"""

from collections.abc import Iterator

from datatrove.data import Document
from datatrove.pipeline.readers.base import BaseDiskReader
from datatrove.utils.logging import logger

from wayra import extras


class WetReader(BaseDiskReader):  # type: ignore[misc]
    """Yields a document for each page, with its `url`, `date` and `content_language` as metadata.

    Unlike datatrove's `WarcReader`, it needs no system library and guesses no encoding. A page
    that is not UTF-8 is logged, and counted as `undecodable`.

    Args:
        data_folder: The folder of WET files, which may be compressed. The other arguments, such as
            `glob_pattern` and `limit`, are those of all datatrove's readers of files.

    Raises:
        InputError: When it runs, if a file is not a WET file, or is damaged.

    Example:
        >>> reader = WetReader("crawl/", glob_pattern="*.warc.wet.gz")
    """

    name = "Wayra WET"

    def read_file(self, filepath: str) -> Iterator[Document]:
        """Yield the pages of one file. datatrove calls this for each file of a task."""
        extras.require("corpus", "WetReader")
        from wayra.corpus.read import compression, formats, wet

        file_format = formats.format_of(filepath)
        with self.data_folder.open(filepath, "rb") as file:
            stream = compression.open_reader(file, file_format.codec if file_format else None)
            for rows in wet.read(stream, filepath, encoding=None, after_row=0):
                for number, row in zip(rows.row_numbers, rows.table().to_pylist(), strict=True):
                    if number in rows.faults:
                        logger.warning(f"{filepath}, page {number}: {rows.faults[number].reason}")
                        self.stat_update("undecodable")
                    elif document := self.get_document_from_dict(row, filepath, number):
                        yield document
