"""The clients' scoring methods, with a module for each task. `calls.py` says how one is written."""

from wayra.tasks.batches import BatchMethods
from wayra.tasks.classify import ClassifyMethods
from wayra.tasks.grounding import GroundingMethods
from wayra.tasks.nli import NliMethods
from wayra.tasks.perplexity import PerplexityMethods
from wayra.tasks.rerank import RerankMethods
from wayra.tasks.zero_shot import ZeroShotMethods


class ScoringMethods(
    PerplexityMethods,
    NliMethods,
    ClassifyMethods,
    RerankMethods,
    ZeroShotMethods,
    GroundingMethods,
    BatchMethods,
):
    """Every scoring method. Both clients inherit from this."""
