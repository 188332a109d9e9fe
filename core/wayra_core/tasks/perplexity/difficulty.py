"""Instruction-following difficulty (IFD): how little a text is helped by what precedes it.

An item's IFD is the mean loss of its scored text after its context, over the mean loss of that
text *alone*, which is read as any plain text is. Each reply of a chat is read alone by itself.

The texts alone are more sequences of the same request, and follow those of all the items. The
layout then has a second row for each item, which counts the tokens of its texts alone.

The *layout* is the table of integers from which the model's outputs are later reduced to results. A
`Workload` holds it, with the sequences for the model to read. Its `unshared` is the same work
without the merging of common prefixes, and so must be extended too.
"""

from dataclasses import replace

import numpy as np

from wayra_core.arrays import Array
from wayra_core.pipeline.task import Workload
from wayra_core.tasks.perplexity import reduce
from wayra_core.tasks.perplexity.scored_tokens import ScoredTokens


def texts_alone(scored: ScoredTokens) -> tuple[list[str], Array]:
    """Return the texts to read alone, and the index of the item that each belongs to.

    They end where `max_tokens` ended the item. An item that nothing precedes has none.
    """
    texts = []
    items = []
    for item in np.flatnonzero(scored.context_lengths).tolist():
        bytes_left = int(scored.n_bytes[item])
        for text in [scored.texts[item]] if scored.replies is None else scored.replies[item]:
            data = text.encode()[:bytes_left]
            bytes_left -= len(data)
            texts.append(data.decode(errors="ignore"))
            items.append(item)
    return texts, np.array(items, np.int64)


def append_alone(work: Workload, alone: Workload, items: Array, has_context: Array) -> Workload:
    """Join a request's workload and that of its texts alone, which belong to these `items`."""
    alone_items = items[alone.item_indices]
    alone_rows = np.zeros((len(has_context), reduce.LAYOUT_COLUMNS), np.int64)
    alone_rows[:, 0] = np.bincount(alone_items, alone.output_counts, len(has_context))
    alone_rows[:, -1] = reduce.IS_ALONE | np.where(has_context, 0, reduce.HAS_NO_CONTEXT)
    joined = Workload.concatenate([work, alone], finish=None)
    return replace(
        joined,
        item_indices=np.concatenate([work.item_indices, alone_items]),
        layout=np.concatenate([alone_rows, work.layout]),  # the flags of repeats must stay last
        ready_outputs=work.ready_outputs,
        unshared=work.unshared and append_alone(work.unshared, alone, items, has_context),
    )
