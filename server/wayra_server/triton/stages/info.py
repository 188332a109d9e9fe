"""The `info` model, which says what the server runs, and fails while one of its stages is down.

It has two outputs, both JSON: `info`, which clients read before their first call, and `probes`, the
items and references of the self-check. New clients wait for one another here, so both are made
once, when the stage loads.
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
        probes = {model: spec.probes for model, spec in self.manifest.models.items()}
        self._outputs = {
            name: np.array([json.dumps(value).encode()], object)
            for name, value in {"info": self._describe(), "probes": probes}.items()
        }

    def handle(self, request: Request) -> Tensors:
        self.refuse_unless_open([request.request_id()], heartbeat.STOPPING)
        if self._liveness and (stage := self._liveness.find_down_stage()):
            raise RestartingError(f"a stage is down: {stage}")
        requested = request.requested_output_names()
        return {name: output for name, output in self._outputs.items() if name in requested}

    @cached_property
    def _liveness(self) -> heartbeat.LivenessCheck | None:
        """It is made on the first request, since other stages may start later than this one."""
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
        info["aliases"] = names.aliases(manifest.models)
        info["direct_bytes"] = {
            model: limits.DIRECT_BYTES
            for model in manifest.models
            if (self.repository / (model + DIRECT)).exists()
        }
        # A plain Triton uses a folder's stored configs, and those of format 1 lack this output.
        info["repeats_ids"] = all(
            request_ids.OUTPUT.name in (self.repository / model / "config.pbtxt").read_text("utf-8")
            for model in manifest.models
        )
        return info
