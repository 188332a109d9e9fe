"""The classes that a built folder's `model.py` files import, so these names stay."""

from wayra_server.triton.stages.computing import Direct, Forward
from wayra_server.triton.stages.ends import Reduce, Tokenize
from wayra_server.triton.stages.info import Info
from wayra_server.triton.stages.sliced import Sliced

__all__ = ["Direct", "Forward", "Info", "Reduce", "Sliced", "Tokenize"]
