"""The input and output tensors of a user's ONNX graph or TensorRT plan, and a check of them.

Such a file can be served as an *estimator*: a model that takes padded `input_ids` and an
`attention_mask`, and gives `ppl`, one perplexity for each row. A build reads the signature of a
graph, and the server reads that of a plan once it has a GPU to open the plan on.
"""

from dataclasses import dataclass
from typing import Any

from wayra.protocol.errors import SetupError
from wayra_core.manifest import PADDED_INPUTS, PADDED_OUTPUT

TensorType = tuple[str, list[int]]
"""The name of a numpy dtype, and the dimensions, with -1 for one that is dynamic."""

_DEFAULT_ESTIMATOR_WINDOW = 512
"""An estimator whose rows may have any length is given at most this many tokens."""
_ABSENT: TensorType = ("", [])


@dataclass(frozen=True)
class Signature:
    """The types of a model's tensors, by their names."""

    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType]

    def estimator_fields(self, name: str) -> dict[str, Any]:
        """Return the fields of a `ModelSpec` that follow from an estimator's tensors.

        Raises `SetupError`, which calls the model `name`, if they are not an estimator's.
        """
        if not (self._has_estimator_inputs() and self._has_estimator_output()):
            raise SetupError(
                f"{name} is not an estimator: it must take integer input_ids and attention_mask "
                "[batch, length] with a free batch size, and give a float ppl for each row "
                f"(found: {self._describe()})"
            )
        input_type, (_, length) = self.inputs["input_ids"]
        output_type, output_shape = self.outputs[PADDED_OUTPUT]
        return {
            "window": length if length > 0 else _DEFAULT_ESTIMATOR_WINDOW,
            "input_type": input_type,
            "output_type": output_type,
            "output_rank": len(output_shape),
        }

    def _has_estimator_inputs(self) -> bool:
        """Say whether the only inputs are the ids and the mask, as like integer matrices."""
        dtype, shape = self.inputs.get("input_ids", _ABSENT)
        return (
            self.inputs == dict.fromkeys(PADDED_INPUTS, (dtype, shape))
            and dtype in ("int32", "int64")
            and len(shape) == 2
            and shape[0] in (-1, 1)
        )

    def _has_estimator_output(self) -> bool:
        """Say whether `ppl` is a float `[batch]` or `[batch, 1]`. Other outputs are ignored."""
        dtype, shape = self.outputs.get(PADDED_OUTPUT, _ABSENT)
        return dtype in ("float16", "float32") and len(shape) > 0 and shape[1:] in ([], [1], [-1])

    def _describe(self) -> str:
        tensors = self.inputs | self.outputs
        return ", ".join(f"{name} {dtype} {shape}" for name, (dtype, shape) in tensors.items())
