"""The perplexity task: how probable a language model finds each text.

A text's tokens are cut into windows that fit the model, which gives the log-probability of every
token. Those are summed into the text's log-likelihood, perplexity and bits per byte.

- `scored_tokens` tokenizes texts, contexts and chats, and decides which tokens are scored. `chat`
  applies a checkpoint's `chat_template` for it, and `reply_marks` finds the replies in the result.
- `windows` decides how the tokens are cut, and `prepare` makes a sequence of each window.
- `sharing` lets windows with a shared prefix, such as one context, have it read once.
- `repeats` finds the tokens that `unrepeated_perplexity` leaves out.
- `difficulty` adds the sequences that `ifd` needs.
- `reduce` turns log-probabilities into results.
- `estimator` is the same task for a model that predicts perplexity directly.

`TASK` hands these steps to the runner and to the build. The *layout* is a table of integers that
`prepare` passes to `reduce`, while "token_spans" is a result that is ready before the model runs. A
build is tested on *probes*, by their mean loss.
"""

from collections.abc import Iterator
from dataclasses import replace

from tokenizers import Tokenizer

from wayra.protocol.perplexity import SCHEMA
from wayra_core.arrays import Array
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import probes
from wayra_core.pipeline.task import Task
from wayra_core.tasks.perplexity import estimator
from wayra_core.tasks.perplexity.prepare import PerplexityPreparer
from wayra_core.tasks.perplexity.reduce import LAYOUT_COLUMNS, reduce_log_probabilities


def _probe_items(spec: ModelSpec, tokenizer: Tokenizer) -> Iterator[list[str]]:
    return ([text] for text in probes.texts(spec, tokenizer))


def _mean_loss(spec: ModelSpec, log_probabilities: Array) -> float:
    return -float(log_probabilities.mean())


_LANGUAGE_MODEL_TASK = Task(
    schema=SCHEMA,
    head="next_token",
    window=1024,
    prepare=PerplexityPreparer,
    ready_output_names=("token_spans",),
    layout_columns=LAYOUT_COLUMNS,
    reduce=reduce_log_probabilities,
    probes=_probe_items,
    expected=_mean_loss,
)
TASK = replace(_LANGUAGE_MODEL_TASK, estimator=estimator.variant(_LANGUAGE_MODEL_TASK))
