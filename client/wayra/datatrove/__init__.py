"""Steps for datatrove's pipelines, which run on one machine, on Slurm or on Ray.

Each step does what one of the commands does, and passes the documents on in their order. The
scorers need only the clients, and the other steps need `wayra[corpus]`. docs/scale-out.md has an
example that goes from WET files to a finished corpus.
"""

from wayra.datatrove.curation import Cleaner, CutoffsFilter, SignalsScorer
from wayra.datatrove.scorers import ClassifierScorer, PerplexityScorer
from wayra.datatrove.wet import WetReader

__all__ = [
    "ClassifierScorer",
    "Cleaner",
    "CutoffsFilter",
    "PerplexityScorer",
    "SignalsScorer",
    "WetReader",
]
