"""The first stage of an ensemble, which turns a request's texts into the forward model's rows."""

from wayra_core.arrays import Tensors
from wayra_server.triton.stages import tags
from wayra_server.triton.stages.stage import EntryStage, Request


class Tokenize(EntryStage):
    """Also gives the reduce stage a `layout`, which says which item each output will belong to."""

    def handle(self, request: Request) -> Tensors:
        outputs = self.runner.tokenize(self.admit(request))
        self.count_tokens(outputs)
        return outputs

    def identifying_outputs(self, request_id: str, outputs: Tensors) -> Tensors:
        """Append the request's tag to the layout, where the reduce stage checks it."""
        return {"layout": tags.attach(outputs["layout"], request_id, axis=0)}
