"""ONNX Runtime's settings."""

from pathlib import Path

import onnxruntime
import psutil

from wayra_server import hardware


def open_graph(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    cores = hardware.cores()
    options.intra_op_num_threads = min(cores, psutil.cpu_count(logical=False) or cores)
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # it is kept for each shape, and shapes seldom repeat
    # Threads that spin on after a run would take the cores from the other stages.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
