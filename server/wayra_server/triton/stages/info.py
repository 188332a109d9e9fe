"""The `info` model, which says what the server runs, and fails while one of its stages is down.

It has two outputs, both JSON: `info`, which clients read before their first call, and `probes`, the
items and references of the self-check. New clients wait for one another here, so both are made
once, when the stage loads.

A *stage* is one of Wayra's Python models inside Triton, and has a process of its own. The
*self-check* scores some test items, and compares the results with stored ones, the *references*.
"""

import json
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from wayra.protocol import names, request_ids
from wayra.protocol.constants import DIRECT
from wayra.protocol.errors import RestartingError
from wayra_core import limits
from wayra_core.arrays import Tensors
from wayra_core.describe import describe_model, describe_models
from wayra_server.triton.stages.stage import Request, Stage
from wayra_server.triton.supervision import heartbeat


class Info(Stage):
    """Answers with the server's description, after checking that its stages are alive."""

    def load(self, args: dict[str, str]) -> None:
        """Make both outputs. The base class calls this once, at the start."""
        probes = {model: spec.probes for model, spec in self.manifest.models.items()}
        self._outputs = {
            name: np.array([json.dumps(value).encode()], object)
            for name, value in {"info": self._describe(), "probes": probes}.items()
        }

    def handle(self, request: Request) -> Tensors:
        """Return the outputs that one request asks for. This is also the server's health check.

        It raises `RestartingError` before the self-check has passed (except for that check's own
        requests), once the server has begun to stop, and while a stage is dead or frozen.
        """
        self.refuse_unless_open([request.request_id()], heartbeat.STOPPING)
        if self._liveness and (stage := self._liveness.find_down_stage()):
            raise RestartingError(f"a stage is down: {stage}")
        requested = request.requested_output_names()
        return {name: output for name, output in self._outputs.items() if name in requested}

    @cached_property
    def _liveness(self) -> heartbeat.LivenessCheck | None:
        """The check of the stages' processes, or None if `wayra serve` did not start this Triton.

        It is made on the first request, since other stages may start later than this one.
        """
        return (
            heartbeat.LivenessCheck(self.heartbeat.run_folder)
            if self.heartbeat.run_folder
            else None
        )

    def _describe(self) -> dict[str, Any]:
        """Return the fields of `ServerInfo`, and those that only Wayra's own client reads."""
        manifest = self.manifest
        queue_length = int(self.config["parameters"]["queue_length"]["string_value"])
        info = asdict(
            describe_models(manifest.models, manifest.engine, manifest.dtype, queue_length)
        )
        # The grounding names that an NLI model answers for.
        info["borrowed"] = {
            name: asdict(describe_model(name, manifest.spec(name), manifest.engine))
            for name in names.owners(manifest.models)
            if name not in info["models"] and (self.repository / name).exists()
        }
        # An alias, such as `nli`, stands for a task's first named model if it has no unnamed one.
        info["aliases"] = names.aliases(manifest.models)
        # For each model that has a stage for small calls, the size of the largest such call.
        info["direct_bytes"] = {
            model: limits.DIRECT_BYTES
            for model in manifest.models
            if (self.repository / (model + DIRECT)).exists()
        }
        # This says whether every answer repeats its request's id. A plain Triton uses a folder's
        # stored configs, and those of the first folder format lack that output.
        info["repeats_ids"] = all(
            request_ids.OUTPUT.name in (self.repository / model / "config.pbtxt").read_text("utf-8")
            for model in manifest.models
        )
        # Only `wayra serve` counts the GPUs, and retires connections so that clients find replicas.
        if gpus := self.config["parameters"].get("gpus"):
            info["gpus"] = json.loads(gpus["string_value"])
            info["names_replicas"] = True
        return info
