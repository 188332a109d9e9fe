"""The scoring commands. `base.py` says what a command must define."""

from wayra.cli.tasks.base import TaskCommand
from wayra.cli.tasks.classify import ClassifyCommand
from wayra.cli.tasks.grounding import GroundCommand
from wayra.cli.tasks.nli import NliCommand
from wayra.cli.tasks.perplexity import ScoreCommand
from wayra.cli.tasks.zero_shot import ZeroShotCommand

COMMANDS: tuple[type[TaskCommand], ...] = (
    ScoreCommand,
    NliCommand,
    ClassifyCommand,
    ZeroShotCommand,
    GroundCommand,
)
