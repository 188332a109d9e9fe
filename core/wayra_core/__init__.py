"""The scoring core, which runs in a caller's process or behind Triton. No name in it is public.

Start at `runner.py`, which takes a request through a task's steps and a model.
"""

import os

# ONNX Runtime otherwise calls its maker's servers as soon as it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
