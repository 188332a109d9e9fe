"""TensorRT's own API: compiling a graph, and reading a ready-made plan.

Each function takes the module, so that CI can pass `tensorrt_rtx`, which builds without a GPU.
"""

from pathlib import Path
from typing import Any

from wayra.protocol.errors import SetupError
from wayra_core.engines.signature import Signature, TensorType
from wayra_core.manifest import Profile

_TYPE_NAMES = {"FLOAT": "float32", "HALF": "float16", "INT32": "int32", "INT64": "int64"}


class Compiler:
    def __init__(self, trt: Any) -> None:
        errors: list[str] = []

        class Logger(trt.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.Severity.ERROR):
                    errors.append(message)

        # TensorRT keeps a bare pointer to the first logger that it is given, for good.
        self._trt, self._errors, self._logger = trt, errors, Logger()

    def parse(self, graph: Path) -> tuple[Any, Any, Any]:
        """The builder, its network, and the parser, which owns the weights: keep it alive."""
        trt = self._trt
        self._errors.clear()
        builder = trt.Builder(self._logger)
        # Precision then comes from the graph: the only way in TensorRT 11, and accepted by 10.
        flag = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        network = builder.create_network(0 if flag is None else 1 << int(flag))
        parser = trt.OnnxParser(network, self._logger)
        if not parser.parse_from_file(str(graph)):
            first = parser.get_error(0).desc() if parser.num_errors else self._last_error()
            raise SetupError(f"TensorRT {trt.__version__} can't read the graph: {first}")
        return builder, network, parser

    def compile(
        self, graph: Path, profiles: list[Profile], timings: bytes = b""
    ) -> tuple[bytes, bytes]:
        """The plan, and the timing cache with what this build added to `timings`."""
        builder, network, _parser = self.parse(graph)
        config = builder.create_builder_config()
        if hasattr(self._trt.BuilderFlag, "TF32"):
            config.clear_flag(self._trt.BuilderFlag.TF32)  # on by default; float32 should mean it
        for shapes in profiles:
            profile = builder.create_optimization_profile()
            for tensor in map(network.get_input, range(network.num_inputs)):
                profile.set_shape(tensor.name, *((*each, *tensor.shape[2:]) for each in shapes))
            config.add_optimization_profile(profile)
        cache = config.create_timing_cache(timings) or config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise SetupError(
                f"TensorRT {self._trt.__version__} could not build a plan: {self._last_error()}"
            )
        return bytes(plan), bytes(cache.serialize())

    def read(self, plan: Path, name: str, gpu: str) -> tuple[Signature, list[Profile]]:
        """A ready-made plan's tensors and profiles."""
        trt = self._trt
        self._errors.clear()
        runtime = trt.Runtime(self._logger)
        engine = runtime.deserialize_cuda_engine(plan.read_bytes())
        if engine is None:
            raise SetupError(
                f"the plan in {name} does not load in TensorRT {trt.__version__} on {gpu}. A plan "
                "runs only in the TensorRT version and on the kind of GPU that built it: use "
                "those, or give Wayra the model's .onnx to compile here. TensorRT said: "
                f"{self._last_error()}"
            )
        inputs: dict[str, TensorType] = {}
        outputs: dict[str, TensorType] = {}
        for tensor in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            side = inputs if engine.get_tensor_mode(tensor) == trt.TensorIOMode.INPUT else outputs
            dtype, shape = engine.get_tensor_dtype(tensor), engine.get_tensor_shape(tensor)
            side[tensor] = tensor_type(dtype, shape)
        profiles = [
            [list(shape) for shape in engine.get_tensor_profile_shape(next(iter(inputs)), index)]
            for index in range(engine.num_optimization_profiles)
        ]
        return Signature(inputs, outputs), profiles

    def _last_error(self) -> str:
        return " ".join(self._errors[-1].split()) if self._errors else "no reason given"


def tensor_type(dtype: Any, shape: Any) -> TensorType:
    return _TYPE_NAMES.get(dtype.name, dtype.name.lower()), list(shape)
