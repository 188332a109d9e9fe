"""The first stage of an ensemble, which turns a request's texts into the forward model's rows.

A *stage* is one of Wayra's Python models inside Triton, and an *ensemble* is the chain of tokenize,
forward (the neural network) and reduce (which makes the results).
"""

from wayra_core.arrays import Tensors
from wayra_server.triton.stages import tags
from wayra_server.triton.stages.stage import EntryStage, Request


class Tokenize(EntryStage):
    """Tokenizes texts, and packs their tokens into rows.

    It also gives the reduce stage a `layout`, which says which item each output will belong to.
    """

    def handle(self, request: Request) -> Tensors:
        """Return one request's rows and layout, and count its tokens in the metrics.

        `admit` returns the request's inputs, or raises if the server is starting or stopping.
        """
        outputs = self.runner.tokenize(self.admit(request))
        self.count_tokens(outputs)
        return outputs

    def identifying_outputs(self, request_id: str, outputs: Tensors) -> Tensors:
        """Return the layout with a *tag*, a hash of the request's id, at its end.

        The base class sends this in place of the plain layout. After a stall, Triton can hand an
        answer to the wrong request, so the reduce stage checks the tag.
        """
        return {"layout": tags.attach(outputs["layout"], request_id, axis=0)}
