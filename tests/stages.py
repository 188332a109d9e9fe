"""The three stages of a built folder, called in this process."""

import numpy as np

from wayra_core import engines, runner
from wayra_core.manifest import Manifest, files_of
from wayra_core.pipeline import forward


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
        self.pipeline = runner.Runner(repository, manifest, task)
        self._engine = engines.named(manifest.engine)
        self._how = dtype or manifest.dtype, device
        self._forward = None

    def forward(self, rows):
        if self._forward is None:
            self._forward = forward.EngineForward(
                self.spec, self._engine.load(self.folder, self.spec, *self._how, lambda: None)
            )
        return self._forward.start([rows])()[0][self.spec.output]

    def __call__(self, model=None, **inputs):
        """`model` stands in for the forward stage, and gets the tokenizer's rows as they are."""
        rows = self.pipeline.tokenize(request(**inputs))
        scores = (model or self.forward)(rows)
        return runner.reduce(self.pipeline.task, self.spec, {**rows, "scores": scores})
