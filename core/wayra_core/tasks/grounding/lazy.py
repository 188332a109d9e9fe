"""A `functools.cached_property` that does not make threads wait for one another.

In Python 3.11, `cached_property` holds one lock for all the instances of a class while it computes.
One thread that cuts a long answer would then stall every other request. Later Pythons have no such
lock. Without it, two threads may both compute a value, so the computation must have no side effect.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any, TypeVar

T = TypeVar("T")


def lazy_property(compute: Callable[[Any], T]) -> "cached_property[T]":
    """Decorate a method, so that it becomes an attribute that is computed when first read."""
    descriptor = cached_property(compute)
    vars(descriptor)["lock"] = nullcontext()
    return descriptor
