"""The client's side of each task: its methods, and its command."""

import os
from typing import Self

from wayra._local import LocalServer
from wayra.protocol import SCHEMAS
from wayra.tasks import grounding, nli, perplexity, zero_shot

COMMANDS = (perplexity.COMMAND, nli.COMMAND)
Model = str | os.PathLike[str] | None


class Calls(
    perplexity.PerplexityCalls, nli.NliCalls, zero_shot.ZeroShotCalls, grounding.GroundingCalls
):
    @classmethod
    def local(
        cls,
        *,
        perplexity: Model = SCHEMAS["perplexity"].default_model,
        nli: Model = SCHEMAS["nli"].default_model,
        engine: str = "auto",
        repository: Model = None,
    ) -> Self:
        """Build and start a private server, which ends with the client. Needs `wayra[server]`.

        A model is a hub name, a folder, or None to leave it out. `repository` serves a folder
        made by `wayra build` instead. This blocks until the server is ready, under asyncio too.
        """
        models = {"perplexity": perplexity, "nli": nli}
        return cls._owning(LocalServer.of(models, engine, repository))

    @classmethod
    def _owning(cls, server: LocalServer, timeout: float | None = None) -> Self:
        raise NotImplementedError
