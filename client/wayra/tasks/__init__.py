"""The client's side of each task: its methods, and its command."""

from typing import Self

from wayra._local import LocalServer, Location, Models
from wayra.protocol import SCHEMAS
from wayra.tasks import classify, grounding, nli, perplexity, zero_shot

COMMANDS = (perplexity.COMMAND, nli.COMMAND, classify.COMMAND, grounding.COMMAND)


class Calls(
    perplexity.PerplexityCalls,
    nli.NliCalls,
    classify.ClassifyCalls,
    zero_shot.ZeroShotCalls,
    grounding.GroundingCalls,
):
    @classmethod
    def local(
        cls,
        *,
        perplexity: Models = SCHEMAS["perplexity"].default_model,
        nli: Models = SCHEMAS["nli"].default_model,
        classify: Models = None,
        engine: str = "auto",
        repository: Location | None = None,
        grounding: Models = None,
        grounding_format: str | None = None,
    ) -> Self:
        """Build and start a private server, which ends with the client. Needs `wayra[server]`.

        A model is a hub name, a folder, or None to leave it out; a dict of them serves each by
        its name, and the first by default. With no `grounding`, the NLI model checks answers.
        `repository` serves a folder made by `wayra build` instead. This blocks until the server is
        ready, under asyncio too.
        """
        models = {
            "perplexity": perplexity,
            "nli": nli,
            "classify": classify,
            "grounding": grounding,
        }
        options = {"engine": engine, "grounding-format": grounding_format}
        return cls._owning(LocalServer.of(models, options, repository))

    @classmethod
    def _owning(cls, server: LocalServer, timeout: float | None = None) -> Self:
        raise NotImplementedError
