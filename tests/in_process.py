"""The three stages of a built folder, called in this process."""

import numpy as np

from wayra_server import engines
from wayra_server.manifest import Manifest, files_of
from wayra_server.packed import OUTPUT
from wayra_server.stages import forward, pipeline


def request(**inputs):
    return {
        name: np.array([text.encode() for text in value], object)
        if isinstance(value, list | tuple)
        else np.array([value])
        for name, value in inputs.items()
    }


class Stages:
    def __init__(self, repository, task, dtype=None, device="cpu"):
        manifest = Manifest.load(repository)
        self.spec, self.folder = manifest.models[task], files_of(repository, task, "forward")
        self.pipeline = pipeline.Pipeline(repository, manifest, task)
        self._how = dtype or manifest.dtype, device
        self._forward = None

    def forward(self, rows):
        if self._forward is None:
            self._forward = forward.Forward(
                self.spec, engines.load(self.folder, self.spec, *self._how, lambda: None)
            )
        return self._forward.start([rows])()[0][OUTPUT[self.spec.kind]]

    def __call__(self, model=None, **inputs):
        """`model` stands in for the forward stage, and gets the tokenizer's rows as they are."""
        rows = self.pipeline.tokenize(request(**inputs))
        return pipeline.reduce(self.spec, {**rows, "scores": (model or self.forward)(rows)})
