"""The `info` model: what the server runs, and whether all its stages are up."""

import json
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from wayra.protocol import SCHEMAS, names, request_ids
from wayra.protocol.constants import BYTES_A_TOKEN, DIRECT, STAGE_DOWN, TEXT_BYTES, VERSION
from wayra.protocol.errors import UnavailableError
from wayra.protocol.info import Limits, ModelInfo, ServerInfo
from wayra_core import limits, tasks
from wayra_core.arrays import Tensors
from wayra_core.manifest import ModelSpec
from wayra_core.students.format import BLOCK
from wayra_server.triton.stages.stage import Stage
from wayra_server.triton.supervision import heartbeat


class Info(Stage):
    """Every new client asks here first, so those that start together wait for one another."""

    def load(self, args: dict[str, str]) -> None:
        self._answers = self._described()

    def handle(self, request: Any) -> Tensors:
        self.refuse_unless_open([request.request_id()], heartbeat.STOPPING)
        if self._liveness and (stage := self._liveness.absent()):
            raise UnavailableError(f"{STAGE_DOWN}: {stage}")
        return {name: self._answers[name] for name in request.requested_output_names()}

    @cached_property
    def _liveness(self) -> heartbeat.LivenessCheck | None:
        """Not made on loading, when the other stages may not have begun."""
        return heartbeat.LivenessCheck(self.heartbeat.folder) if self.heartbeat.folder else None

    def _described(self) -> Tensors:
        manifest, models = self.manifest, self.manifest.models
        queue_length = int(self.config["parameters"]["queue_length"]["string_value"])
        sizes = TEXT_BYTES, limits.REQUEST_TEXTS, limits.REQUEST_BYTES, limits.REQUEST_TOKENS
        defaults = names.defaults(models)
        served = {task: models[model] for task, model in defaults.items()} | models
        described = {name: _describe(name, spec, manifest.engine) for name, spec in served.items()}
        stated = Limits(*sizes, queue_length)
        info = asdict(ServerInfo(VERSION, manifest.engine, manifest.dtype, described, stated))
        # Apart from the models, in which a program of release 1 expects only tasks that it knows.
        info["borrowed"] = {
            task: asdict(_describe(task, manifest.spec(task), manifest.engine))
            for task in manifest.borrowed
            if (self.repository / task).exists()
        }
        info["aliases"] = {task: model for task, model in defaults.items() if task != model}
        direct = (model for model in models if (self.repository / (model + DIRECT)).exists())
        info["direct_bytes"] = dict.fromkeys(direct, limits.DIRECT_BYTES)
        # A folder of release 1 has no such output, unless `wayra serve` has added it.
        configs = ((self.repository / model / "config.pbtxt").read_bytes() for model in models)
        info["repeats_ids"] = all(request_ids.OUTPUT.name.encode() in each for each in configs)
        answers = {
            "info": info,
            "probes_by_model": {model: spec.probes for model, spec in models.items()},
            # Release 1's self-check reads these, and knows only the tasks that have a usual model.
            "probes": {t: served[t].probes for t in defaults if SCHEMAS[t].default_model},
        }
        return {name: np.array([json.dumps(v).encode()], object) for name, v in answers.items()}


def _describe(model: str, spec: ModelSpec, engine: str) -> ModelInfo:
    identity = spec.name, spec.revision, spec.fingerprint, spec.architecture
    student = spec.head == "block"
    batch_bytes = (BLOCK // 2 if student else BYTES_A_TOKEN) * limits.step_tokens(spec, engine)
    batch_bytes //= tasks.served_by(model, spec).rereads
    return ModelInfo(
        *identity,
        spec.padded,
        spec.window,
        spec.labels,
        batch_bytes,
        student,
        spec.format or None,
        spec.shared_prefix,
    )
