"""The last stage of an ensemble, which folds the model's outputs into one result for each item."""

from wayra_core import runner, tasks
from wayra_core.arrays import Tensors
from wayra_server.triton.stages import tags
from wayra_server.triton.stages.stage import Request, Stage, arrays


class Reduce(Stage):
    """Takes `layout` from the tokenize stage and `scores` from the forward stage.

    Each ends with a tag of the request that it was made for, which is checked and removed first.
    """

    def handle(self, request: Request) -> Tensors:
        task = tasks.task_for_model(self.model, self.spec)
        inputs = arrays(request.inputs())
        inputs["layout"] = tags.detach(inputs["layout"], request.request_id(), axis=0)
        inputs["scores"] = tags.checked_scores(inputs["scores"], request.request_id(), self.spec)
        results = runner.reduce(task, self.spec, inputs)
        self.metrics.add("texts", len(results[task.schema.results[0].name]))
        return results
