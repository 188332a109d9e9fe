"""Small calls from text to results in one process, many callers' at once.

Handing tensors from stage to stage takes longer than a GPU needs for a sentence.
"""

from itertools import accumulate, pairwise

import numpy as np

from wayra.protocol.constants import TOO_LARGE
from wayra.protocol.errors import InputError
from wayra_server import limits
from wayra_server.arrays import Array
from wayra_server.packed import Engine
from wayra_server.pipeline.steps import Pipeline


class Direct:
    def __init__(self, pipeline: Pipeline, engine: Engine) -> None:
        self._pipeline, self._engine, schema = pipeline, engine, pipeline.task.schema
        self._task, self._columns, self._record = schema.name, schema.required, schema.record

    def __call__(self, requests: list[Array]) -> tuple[list[Array], int]:
        """Each request's records as `[1, texts, bytes]`, and the tokens of them all.

        A request is its texts, item after item.
        """
        counts = list(map(self._count, requests))
        table = np.concatenate(requests, axis=None).reshape(-1, len(self._columns))
        results, tokens = self._pipeline.at_once(
            dict(zip(self._columns, table.T, strict=True)), self._engine
        )
        records = np.empty(len(table), self._record)
        for name in self._record.names or ():
            records[name] = results[name]
        raw = records.view(np.uint8).reshape(1, len(table), self._record.itemsize)
        return [raw[:, start:end] for start, end in pairwise(accumulate(counts, initial=0))], tokens

    def _count(self, request: Array) -> int:
        count, odd = divmod(request.size, len(self._columns))
        if odd or len(request) != 1:
            raise InputError(f"texts must be one row, of {' then '.join(self._columns)} in turn")
        if request.size + sum(map(len, request[0].tolist())) > limits.DIRECT_BYTES:
            raise InputError(f"the request {TOO_LARGE}; send it to the model '{self._task}'")
        return int(count)
