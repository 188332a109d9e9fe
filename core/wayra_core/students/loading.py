"""Opens the student in a folder, whatever its format. No other code tells the formats apart."""

import hashlib
import json
import struct
from pathlib import Path
from typing import Protocol

import numpy as np

from wayra.protocol.buffers import Buffer
from wayra.protocol.errors import SetupError
from wayra_core.arrays import Array
from wayra_core.manifest import GRAPH
from wayra_core.students.byte_student import ByteStudent
from wayra_core.students.format import CONFIG, WEIGHTS, StudentConfig

_SAFETENSORS_TYPES = {"F16": np.float16, "F32": np.float32, "I8": np.int8}


class Student(Protocol):
    """A loaded student. Threads may share it."""

    def sums(self, texts: Buffer) -> Array:
        """Return float64 `[texts, values]`, reading texts of any length in bounded memory.

        A student of perplexity has four values: its teacher's loss and tokens, and the same without
        repeats. A student of a field has two, whose ratio is the number or the log-odds. An empty
        text gives zeros. A text in a script or language that the student never saw gives NaN.
        """


def load(folder: Path, name: str) -> Student:
    """Open a student's own folder, or its files in a built one. Errors call the student `name`."""
    config = _read_config(folder, name)
    file = folder / GRAPH if config is None and (folder / GRAPH).exists() else folder / WEIGHTS
    try:
        arrays = _read_graph(file) if file.name == GRAPH else _map_safetensors(file)
        if config is None or config.coverage is None or config.format == 1:
            return ByteStudent(arrays)
        from wayra_core.students.word_student import WordStudent  # it imports Numba

        student = WordStudent(arrays, config.task, config.coverage)
        _check_hash(file, config.weights_sha256)
        return student
    except FileNotFoundError:
        raise SetupError(f"{name} has no weights: {file} is missing") from None
    except (KeyError, ValueError, TypeError, struct.error) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise SetupError(f"the {file.name} of {name} is damaged: {cause}") from None


def _check_hash(file: Path, expected: str | None) -> None:
    """Raise unless the file has this hash, since damaged weights would give plausible scores."""
    with file.open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() != expected:
            raise ValueError(f"it does not have the hash that its {CONFIG} gives")


def _read_config(folder: Path, name: str) -> StudentConfig | None:
    """Return the config, or None in a folder that 0.2.0 built, which has only the weights."""
    try:
        return StudentConfig.parse(name, json.loads((folder / CONFIG).read_bytes()))
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise SetupError(f"the {CONFIG} of {name} is damaged: {error}") from None


def _read_graph(path: Path) -> dict[str, Array]:
    try:
        from wayra_core.students import byte_graph
    except ImportError as error:
        raise SetupError(
            f"{path} is an ONNX graph, and {error.name} is missing; install wayra[models], or name "
            "the student's own folder"
        ) from None
    return byte_graph.read_weights(path.resolve())  # onnx refuses to follow a link to the weights


def _map_safetensors(path: Path) -> dict[str, Array]:
    """Map a safetensors file into memory, without the library, which a small install lacks."""
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    (header_size,) = struct.unpack("<Q", data[:8].tobytes())
    header, body = json.loads(data[8 : 8 + header_size].tobytes()), data[8 + header_size :]
    arrays = {}
    for name, entry in header.items():
        if name != "__metadata__":
            values = body[slice(*entry["data_offsets"])].view(_SAFETENSORS_TYPES[entry["dtype"]])
            arrays[name] = values.reshape(entry["shape"])
    return arrays
