"""The grounding task: is an answer supported by its sources, claim by claim?

An answer is cut into *claims*, a model called the *checker* scores each claim against the
sources, and the scores add up to a verdict. The verdict quotes the texts, so the whole task runs
in one stage. `prepare` takes a request through these modules:

- `case` holds one answer, and makes its verdict. `answers` finds the text to check, and `claims`
  cuts it, with the help of `markdown` and `markup`. `addresses` finds invented links.
- `sources` holds the answer's sources. `sentence_index` searches them, and `chunking` cuts them to
  fit a model.
- `checker` is the contract of the three kinds of checker. A token `marker`, such as the shipped
  checker, reads the whole answer and marks its unsupported tokens. A claim `judge` scores one claim
  against a chunk of the sources, and `entailment` does so with an ordinary NLI model. `formats` has
  their prompts.

Each `Task` below is the variant for one kind of checker, and `TASK.formats` picks one by the
model's input format. `window` is the default limit on a sequence's tokens, and
`outgrows_trained_length` lets it exceed the length that the model was trained on. `rereads` is
about how often each token goes through the model, `probes` gives the items that test a build, and
`labels` names the model's classes.
"""

from dataclasses import replace
from functools import partial

from wayra.protocol.grounding import SCHEMA
from wayra_core.pipeline.task import Task
from wayra_core.tasks.grounding import formats
from wayra_core.tasks.grounding.entailment import NliChecker
from wayra_core.tasks.grounding.judge import ClaimJudge
from wayra_core.tasks.grounding.marker import TokenMarker
from wayra_core.tasks.grounding.prepare import GroundingPreparer
from wayra_core.tasks.grounding.self_check import probe_items
from wayra_core.tasks.nli import labels as nli_labels

_MARKER_TASK = Task(
    schema=SCHEMA,
    head="token",
    window=4096,
    prepare=partial(GroundingPreparer, TokenMarker),
    probes=probe_items,
    labels=formats.marker_labels,
    outgrows_trained_length=True,
)
OWN_TASK = replace(_MARKER_TASK, window=2048, labels=formats.own_labels)
"""The variant for Wayra's own checkers, which have a third class for words that claim nothing."""
_JUDGE_TASK = Task(
    schema=SCHEMA,
    head="sequence",
    window=2048,
    prepare=partial(GroundingPreparer, ClaimJudge),
    probes=probe_items,
    labels=formats.judge_labels,
    rereads=6,
    outgrows_trained_length=True,
)
_NLI_TASK = Task(
    schema=SCHEMA,
    head="sequence",
    window=512,
    prepare=partial(GroundingPreparer, NliChecker),
    probes=probe_items,
    labels=nli_labels.recognise,
    rereads=24,
)
TASK = replace(
    _MARKER_TASK,
    formats={
        **dict.fromkeys(formats.MARKER_PROMPTS, _MARKER_TASK),
        formats.OWN_FORMAT: OWN_TASK,
        **dict.fromkeys(formats.JUDGE_FORMATS, _JUDGE_TASK),
        "nli": _NLI_TASK,
    },
    format_of=formats.recognise,
)
