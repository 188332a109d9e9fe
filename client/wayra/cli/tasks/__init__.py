"""The scoring commands, one for each task. `base.py` says what a command must define."""

from wayra.cli.tasks.base import TaskCommand
from wayra.cli.tasks.classify import ClassifyCommand
from wayra.cli.tasks.grounding import GroundCommand
from wayra.cli.tasks.nli import NliCommand
from wayra.cli.tasks.perplexity import ScoreCommand

COMMANDS: tuple[type[TaskCommand], ...] = (ScoreCommand, NliCommand, ClassifyCommand, GroundCommand)
