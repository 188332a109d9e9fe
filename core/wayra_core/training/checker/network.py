"""A checker in training: its model and tokenizer, which read an example just as serving does.

A *checker* is an encoder with a LoRA adapter. It reads a pair of texts: a prompt that holds the
sources and the question, and the answer. It classes each token of the answer as supported,
unsupported, or claiming nothing. `OWN_TASK` is the grounding task as it is served for such a model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from wayra_core import engines, models
from wayra_core.arrays import Array, ceil_div
from wayra_core.building import sources, vocabulary
from wayra_core.checkers import adapter
from wayra_core.manifest import ModelSpec
from wayra_core.tasks.grounding import OWN_TASK, formats
from wayra_core.tasks.grounding.case import Case
from wayra_core.tasks.grounding.sources import Sources
from wayra_core.training.checker import deberta
from wayra_core.training.checker.examples import Example

_TOKENS_PER_BATCH_ON_GPU = 12_288
_TOKENS_PER_BATCH_ON_CPU = 2048
_WIDTH_MULTIPLE = 16
_EXAMPLES_PER_REQUEST = 256


@dataclass(frozen=True, slots=True)
class Encoded:
    """One example as one sequence."""

    example: Example
    inputs: Array
    """The token ids and the token types, as `[2, tokens]`."""
    answer_tokens: slice
    """Where the answer's tokens lie in the sequence."""
    spans: Array
    """The characters of each of the answer's tokens, within `example.answer`."""

    def __len__(self) -> int:
        return int(self.inputs.shape[1])


class Network:
    """The model of `source`, which is a checker or a plain encoder, on the best device."""

    def __init__(self, source: sources.Source) -> None:
        has_gpu = engines.named("cuda").unavailable_reason() is None
        self.device = torch.device("cuda" if has_gpu else "cpu")
        self.tokens_per_batch = _TOKENS_PER_BATCH_ON_GPU if has_gpu else _TOKENS_PER_BATCH_ON_CPU
        self.model = adapter.load(source.folder, source.checker).to(self.device)
        config = self.model.config
        with TemporaryDirectory() as folder:
            self._tokenizer = vocabulary.save_tokenizer(source, Path(folder), config.vocab_size)
        family = models.family_of(self.model, "token")
        self._has_token_types = family.has_token_types
        assert OWN_TASK.window is not None
        self.spec = ModelSpec(
            name=source.name,
            revision="",
            fingerprint="",
            build="",
            head="token",
            architecture=config.model_type,
            parameters=0,
            vocab_size=config.vocab_size,
            window=min(OWN_TASK.window, family.context_length()),
            labels=formats.OWN_LABELS,
            format=formats.OWN_FORMAT,
            token_types=max(getattr(config, "type_vocab_size", 1), 1),
        )

    def encode(self, examples: Sequence[Example]) -> Iterator[Encoded]:
        """Tokenize the examples, leaving out those that are empty or don't fit the window."""
        write_prompt = formats.MARKER_PROMPTS[formats.OWN_FORMAT]
        for start in range(0, len(examples), _EXAMPLES_PER_REQUEST):
            some = examples[start : start + _EXAMPLES_PER_REQUEST]
            cases = [
                Case(
                    each.answer, Sources(each.sources_json), each.question, reads_whole_answer=True
                )
                for each in some
            ]
            pairs = [
                (write_prompt(list(case.sources.texts.values()), case.question), case.answer.text)
                for case in cases
            ]
            encodings = self._tokenizer.encode_batch(pairs)
            for example, case, encoding in zip(some, cases, encodings, strict=True):
                sequence_ids = encoding.sequence_ids
                if 1 not in sequence_ids or len(encoding) > self.spec.window:
                    continue
                first = sequence_ids.index(1)
                own = slice(first, first + sequence_ids.count(1))
                spans = np.array(list(map(case.answer.original_span, encoding.offsets[own])))
                types = np.minimum(encoding.type_ids, self.spec.token_types - 1)
                yield Encoded(example, np.array([encoding.ids, types], np.int32), own, spans)

    def logits(self, sequences: Sequence[Array]) -> Tensor:
        """Run the model on `[2, tokens]` arrays. The result is `[sequences, width, classes]`."""
        longest = max(sequence.shape[1] for sequence in sequences)
        width = min(ceil_div(longest, _WIDTH_MULTIPLE) * _WIDTH_MULTIPLE, self.spec.window)
        table = np.zeros((3, len(sequences), width), np.int64)
        table[0] = self.model.config.pad_token_id or 0
        for row, sequence in enumerate(sequences):
            table[:2, row, : sequence.shape[1]] = sequence
            table[2, row, : sequence.shape[1]] = 1
        ids, types, mask = torch.from_numpy(table).to(self.device, non_blocking=True)
        inputs: dict[str, Any] = {"token_type_ids": types} if self._has_token_types else {}
        with (
            torch.autocast(self.device.type, torch.bfloat16, enabled=self.device.type == "cuda"),
            # cuDNN would plan its attention anew for each width, which takes longer than the step.
            sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]),
        ):
            if deberta.applies_to(self.model.config):
                return deberta.logits(self.model, ids, types, mask).float()
            logits: Tensor = self.model(input_ids=ids, attention_mask=mask, **inputs).logits
        return logits.float()

    @torch.no_grad()
    def confidences(self, examples: Sequence[Example]) -> Array:
        """Check the answers with the task's own code. One that it refuses gets NaN.

        The result has each answer's confidence: the support of its weakest claim, from 0 to 1.
        """
        self.model.eval()
        prepare = OWN_TASK.prepare(self.spec, self._tokenizer)
        confidences = [np.zeros(0)]
        for start in range(0, len(examples), _EXAMPLES_PER_REQUEST):
            some = examples[start : start + _EXAMPLES_PER_REQUEST]
            texts = {
                "answer": [example.answer for example in some],
                "sources": [example.sources_json for example in some],
                "question": [example.question for example in some],
            }
            work = prepare(
                {
                    name: np.array([t.encode() for t in column], object)
                    for name, column in texts.items()
                }
            )
            sequences = [work.gather(np.array([n])).table[::2] for n in range(len(work.lengths))]
            assert work.finish is not None
            results = work.finish(self._logits_end_to_end(sequences))
            confidences.append(np.where(results["error"] == b"", results["confidence"], np.nan))
        return np.concatenate(confidences)

    def _logits_end_to_end(self, sequences: list[Array]) -> Array:
        """Run the sequences in batches, and return their unpadded `[tokens, classes]` in order."""
        lengths = np.array([sequence.shape[1] for sequence in sequences])
        outputs = [np.zeros((0, len(formats.OWN_LABELS)), np.float32)] * (len(sequences) + 1)
        for batch in batches(lengths, lengths.argsort(), self.tokens_per_batch):
            logits = self.logits([sequences[index] for index in batch]).cpu().numpy()
            for index, row in zip(batch, logits, strict=True):
                outputs[index] = row[: lengths[index]]
        return np.concatenate(outputs)


def batches(lengths: Array, order: Array, max_tokens: int) -> list[list[int]]:
    """Cut `order` into batches of indices, each of at most `max_tokens` with its padding."""
    result: list[list[int]] = []
    width = 0
    for index in order.tolist():
        width = max(width, int(lengths[index]))
        if not result or (len(result[-1]) + 1) * width > max_tokens:
            result.append([])
            width = int(lengths[index])
        result[-1].append(index)
    return result
