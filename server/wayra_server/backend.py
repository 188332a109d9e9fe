"""The classes that a built folder's `model.py` files import, so these names stay."""

from wayra_server.stages.computing import Direct, Forward
from wayra_server.stages.ends import Reduce, Sliced, Tokenize
from wayra_server.stages.info import Info

__all__ = ["Direct", "Forward", "Info", "Reduce", "Sliced", "Tokenize"]
