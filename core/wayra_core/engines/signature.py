"""The tensors of a graph or plan, and whether they are an estimator's."""

from dataclasses import dataclass
from typing import Any

from wayra.protocol.errors import SetupError
from wayra_core.manifest import PADDED_INPUTS, PADDED_OUTPUT

TensorType = tuple[str, list[int]]
"""A numpy type's name, and dimensions with -1 for a free one."""

_ESTIMATOR_WINDOW = 512


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType]

    def estimator_fields(self, name: str) -> dict[str, Any]:
        """The fields of a `ModelSpec` that follow from these tensors."""
        input_type, input_shape = self.inputs.get("input_ids", ("", []))
        output_type, output_shape = self.outputs.get(PADDED_OUTPUT, ("", []))
        if not (
            self.inputs == dict.fromkeys(PADDED_INPUTS, (input_type, input_shape))
            and input_type in ("int32", "int64")
            and len(input_shape) == 2
            and input_shape[0] in (-1, 1)
            and output_type in ("float16", "float32")
            and output_shape
            and output_shape[1:] in ([], [1], [-1])
        ):
            tensors = self.inputs | self.outputs
            found = ", ".join(f"{name} {dtype} {shape}" for name, (dtype, shape) in tensors.items())
            raise SetupError(
                f"{name} is not an estimator: it must take integer input_ids and attention_mask "
                "[batch, length] with a free batch size, and give a float ppl for each row "
                f"(found: {found})"
            )
        return {
            "window": input_shape[1] if input_shape[1] > 0 else _ESTIMATOR_WINDOW,
            "input_type": input_type,
            "output_type": output_type,
            "output_rank": len(output_shape),
        }
