"""The `info` model: what the server runs, and whether all its stages are up."""

import json
from typing import Any

import numpy as np

from wayra.protocol.constants import DIRECT, STAGE_DOWN, VERSION
from wayra.protocol.errors import UnavailableError
from wayra_server import limits
from wayra_server.arrays import Tensors
from wayra_server.stages.stage import Stage
from wayra_server.supervision import pulse


class Info(Stage):
    def handle(self, request: Any) -> Tensors:
        self.refuse_unless_open([request], pulse.STOPPING)
        for reading in pulse.read(self.pulse.folder) if self.pulse.folder else ():
            if reading.dead or reading.frozen:
                raise UnavailableError(f"{STAGE_DOWN}: {reading.stage}")
        manifest = self.manifest
        info = {
            "version": VERSION,
            "engine": manifest.engine,
            "dtype": manifest.dtype,
            "models": {
                task: limits.describe(spec, manifest.engine)
                for task, spec in manifest.models.items()
            },
            "direct_bytes": {
                task: limits.DIRECT_BYTES
                for task in manifest.models
                if (self.repository / (task + DIRECT)).exists()
            },
            "limits": limits.stated(int(self.config["parameters"]["queue_length"]["string_value"])),
        }
        probes = {task: spec.probes for task, spec in manifest.models.items()}
        answers = {"info": info, "probes": probes}
        return {
            name: np.array([json.dumps(value).encode()], object) for name, value in answers.items()
        }
