"""The stages that Triton's Python backend loads.

The `model.py` files in built folders import these classes from here, so their names must stay.

A *stage* is one of Wayra's Python models inside Triton. `Tokenize`, `Forward` and `Reduce` are the
three steps of a usual request. `Sliced` takes large requests, `Direct` takes small ones, and `Info`
describes the server. `Student` does all the work of a model from `wayra distill`.
"""

from wayra_server.triton.stages import forward, reduce, sliced, stored_student, tokenize
from wayra_server.triton.stages.direct import Direct
from wayra_server.triton.stages.info import Info
from wayra_server.triton.stages.student import Student

__all__ = ["Direct", "Forward", "Info", "Reduce", "Sliced", "Student", "Tokenize"]


# A folder that 0.2.0 built of a student names these four classes too.


class Tokenize(stored_student.OrStudent, tokenize.Tokenize):
    for_student = stored_student.Tokenize


class Forward(stored_student.OrStudent, forward.Forward):
    for_student = stored_student.Forward


class Reduce(stored_student.OrStudent, reduce.Reduce):
    for_student = stored_student.Reduce


class Sliced(stored_student.OrStudent, sliced.Sliced):
    for_student = Student
