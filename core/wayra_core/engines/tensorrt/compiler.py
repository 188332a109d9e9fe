"""Wayra's calls to TensorRT: compiling an ONNX graph into a plan, and inspecting a user's plan.

A *plan* is a serialized TensorRT engine. It runs only in the TensorRT version and on the kind of
GPU that built it. A *profile* is the `[min, opt, max]` input shapes, each `[rows, width]`, that a
plan is optimized for. The server calls this file before it starts Triton.
"""

from pathlib import Path
from typing import Any

from wayra.protocol.errors import SetupError
from wayra_core.engines.signature import Signature, TensorType
from wayra_core.manifest import Profile

_NUMPY_TYPE_NAMES = {"FLOAT": "float32", "HALF": "float16", "INT32": "int32", "INT64": "int64"}


class Compiler:
    """Wraps TensorRT, and turns its failures into `SetupError`s that quote its log.

    `trt` is the `tensorrt` module. Tests pass `tensorrt_rtx`, which builds without a GPU. Keep an
    instance alive for good, since TensorRT holds a bare pointer to the first logger it is given.
    """

    def __init__(self, trt: Any) -> None:
        self._trt = trt
        self._errors: list[str] = []
        self._logger = _error_logger(trt, self._errors)

    def parse(self, graph: Path) -> tuple[Any, Any, Any]:
        """Read an ONNX file, and return TensorRT's builder, network and parser.

        The parser owns the weights, so keep it alive for as long as the network is in use.
        """
        trt = self._trt
        self._errors.clear()
        builder = trt.Builder(self._logger)
        # A strongly typed network takes its precision from the graph. TensorRT 10 accepts that,
        # and TensorRT 11 has no other way.
        flag = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        network = builder.create_network(0 if flag is None else 1 << int(flag))
        parser = trt.OnnxParser(network, self._logger)
        if not parser.parse_from_file(str(graph)):
            reason = parser.get_error(0).desc() if parser.num_errors else self._last_error()
            raise SetupError(f"TensorRT {trt.__version__} can't read the graph: {reason}")
        return builder, network, parser

    def compile(
        self, graph: Path, profiles: list[Profile], timings: bytes = b""
    ) -> tuple[bytes, bytes]:
        """Compile an ONNX file, and return the plan and the updated timing cache.

        `timings` is the timing cache of earlier builds, which spares TensorRT from measuring the
        same kernels again.
        """
        builder, network, _parser = self.parse(graph)
        config = builder.create_builder_config()
        if hasattr(self._trt.BuilderFlag, "TF32"):
            # TF32 is on by default, and a graph in float32 should keep its whole precision.
            config.clear_flag(self._trt.BuilderFlag.TF32)
        for profile in profiles:
            config.add_optimization_profile(_optimization_profile(builder, network, profile))
        cache = config.create_timing_cache(timings)
        if not cache:  # TensorRT can't use the stored one
            cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise SetupError(
                f"TensorRT {self._trt.__version__} could not build a plan: {self._last_error()}"
            )
        return bytes(plan), bytes(cache.serialize())

    def read(self, plan: Path, name: str, gpu: str) -> tuple[Signature, list[Profile]]:
        """Open a ready-made plan on the GPU, and return its tensors and its profiles.

        `name` and `gpu` are the names of the model and of the GPU, for the error message.
        """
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
        for index in range(engine.num_io_tensors):
            tensor = engine.get_tensor_name(index)
            is_input = engine.get_tensor_mode(tensor) == trt.TensorIOMode.INPUT
            tensors = inputs if is_input else outputs
            tensors[tensor] = tensor_type(
                engine.get_tensor_dtype(tensor), engine.get_tensor_shape(tensor)
            )
        profiles = []
        for index in range(engine.num_optimization_profiles):
            first_input = next(iter(inputs))  # all inputs have the same rows and width
            shapes = engine.get_tensor_profile_shape(first_input, index)
            profiles.append([list(shape) for shape in shapes])
        return Signature(inputs, outputs), profiles

    def _last_error(self) -> str:
        return " ".join(self._errors[-1].split()) if self._errors else "no reason given"


def tensor_type(dtype: Any, shape: Any) -> TensorType:
    """Convert TensorRT's type and shape of a tensor to numpy's name for the type and a list."""
    return _NUMPY_TYPE_NAMES.get(dtype.name, dtype.name.lower()), list(shape)


def _error_logger(trt: Any, errors: list[str]) -> Any:
    """Return a TensorRT logger that appends each error to `errors`, and prints nothing."""

    class ErrorLogger(trt.ILogger):  # type: ignore[misc]
        """Collects TensorRT's errors, so that a failure can say what caused it."""

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):  # lower is more severe
                errors.append(message)

    return ErrorLogger()


def _optimization_profile(builder: Any, network: Any, profile: Profile) -> Any:
    """Apply `profile` to the rows and width of every input. Any further dimensions are fixed."""
    result = builder.create_optimization_profile()
    for index in range(network.num_inputs):
        tensor = network.get_input(index)
        shapes = [(rows, width, *tensor.shape[2:]) for rows, width in profile]
        result.set_shape(tensor.name, *shapes)
    return result
