"""The `info` model: what the server runs, and whether all its stages are up."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np

from wayra.protocol import request_ids
from wayra.protocol.constants import DIRECT, STAGE_DOWN, TEXT_BYTES, VERSION
from wayra.protocol.errors import UnavailableError
from wayra.protocol.info import Limits, ModelInfo, ServerInfo
from wayra_server import limits
from wayra_server.arrays import Tensors
from wayra_server.manifest import ModelSpec
from wayra_server.stages.stage import Stage
from wayra_server.supervision import pulse

_BYTES_A_TOKEN = 3


class Info(Stage):
    def handle(self, request: Any) -> Tensors:
        self.refuse_unless_open([request.request_id()], pulse.STOPPING)
        for reading in pulse.read(self.pulse.folder) if self.pulse.folder else ():
            if reading.dead or reading.frozen:
                raise UnavailableError(f"{STAGE_DOWN}: {reading.stage}")
        manifest, models = self.manifest, self.manifest.models
        queue_length = int(self.config["parameters"]["queue_length"]["string_value"])
        sizes = TEXT_BYTES, limits.REQUEST_TEXTS, limits.REQUEST_BYTES, limits.REQUEST_TOKENS
        described = {task: _describe(spec, manifest.engine) for task, spec in models.items()}
        stated = Limits(*sizes, queue_length)
        info = asdict(ServerInfo(VERSION, manifest.engine, manifest.dtype, described, stated))
        direct = (task for task in models if (self.repository / (task + DIRECT)).exists())
        info["direct_bytes"] = dict.fromkeys(direct, limits.DIRECT_BYTES)
        # A folder of release 1 has no such output, unless `wayra serve` has added it.
        configs = ((self.repository / task / "config.pbtxt").read_bytes() for task in models)
        info["repeats_ids"] = all(request_ids.OUTPUT.name.encode() in each for each in configs)
        answers = {"info": info, "probes": {task: spec.probes for task, spec in models.items()}}
        return {name: np.array([json.dumps(v).encode()], object) for name, v in answers.items()}


def _describe(spec: ModelSpec, engine: str) -> ModelInfo:
    identity = spec.name, spec.revision, spec.fingerprint, spec.architecture
    batch_bytes = _BYTES_A_TOKEN * limits.step_tokens(spec, engine)
    return ModelInfo(*identity, spec.padded, spec.window, spec.labels, batch_bytes)
