"""The last stage of an ensemble, which folds the model's outputs into one result for each item.

A *stage* is one of Wayra's Python models inside Triton, and an *ensemble* is the chain of tokenize,
forward and reduce. An *item* is one text, or pair of texts, of a request.
"""

from wayra_core import runner, tasks
from wayra_core.arrays import Tensors
from wayra_server.triton.stages import tags
from wayra_server.triton.stages.stage import Request, Stage, arrays


class Reduce(Stage):
    """Takes `layout` from the tokenize stage and `scores` from the forward stage.

    `scores` are the model's raw outputs, and `layout` says which item each belongs to. They end
    with a *tag*, a hash of the id of the request that they were made for. That is checked and
    removed first, because after a stall Triton can hand a stage's outputs to the wrong request.
    """

    def handle(self, request: Request) -> Tensors:
        """Return one request's results. The base class makes them, or an error, its response."""
        task = tasks.task_for_model(self.model, self.spec)
        inputs = arrays(request.inputs())
        inputs["layout"] = tags.detach(inputs["layout"], request.request_id(), axis=0)
        inputs["scores"] = tags.checked_scores(inputs["scores"], request.request_id(), self.spec)
        results = runner.reduce(task, self.spec, inputs)
        self.metrics.add("texts", len(results[task.schema.results[0].name]))
        return results
