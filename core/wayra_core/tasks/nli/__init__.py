"""The task of natural language inference (NLI): does a premise entail a hypothesis?

Each pair gets the probabilities of entailment, neutral and contradiction. A premise that is too
long for the model is not truncated. It is cut into short *passages*, each of which is scored
against the hypothesis, and one passage answers for the pair.

- `prepare` turns pairs into token sequences, and `passages` cuts a premise.
- `reduce` turns logits into results, and `passage_choice` picks the passage that answers.
- `labels` recognises a checkpoint's classes, and `self_check` has the pairs that test a build.

`TASK` hands these to the runner and to the build. Its model classifies whole sequences, of at most
512 tokens by default. The *layout* is a table of integers that `prepare` passes to `reduce`. The
*probes* are the test pairs, and `expected` turns the reference model's logits into their results.
"""

from wayra.protocol.nli import SCHEMA
from wayra_core.pipeline.task import Task
from wayra_core.tasks.nli import labels, self_check
from wayra_core.tasks.nli.prepare import LAYOUT_COLUMNS, NliPreparer
from wayra_core.tasks.nli.reduce import reduce_logits

TASK = Task(
    schema=SCHEMA,
    head="sequence",
    window=512,
    prepare=NliPreparer,
    layout_columns=LAYOUT_COLUMNS,
    reduce=reduce_logits,
    probes=self_check.probe_items,
    expected=self_check.expected_probabilities,
    labels=labels.recognise,
)
