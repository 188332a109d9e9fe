"""The server side of Wayra. Use it through the `wayra` command; no name in it is public."""

import os

# ONNX Runtime otherwise calls its maker's servers as soon as it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
