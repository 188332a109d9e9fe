"""The stages that Triton's Python backend loads.

The `model.py` files in built folders import these classes from here, so their names must stay.

A *stage* is one of Wayra's Python models inside Triton. `Tokenize`, `Forward` and `Reduce` are the
three steps of a usual request. `Sliced` takes large requests, `Direct` takes small ones, and `Info`
describes the server.
"""

from wayra_server.triton.stages.direct import Direct
from wayra_server.triton.stages.forward import Forward
from wayra_server.triton.stages.info import Info
from wayra_server.triton.stages.reduce import Reduce
from wayra_server.triton.stages.sliced import Sliced
from wayra_server.triton.stages.tokenize import Tokenize

__all__ = ["Direct", "Forward", "Info", "Reduce", "Sliced", "Tokenize"]
