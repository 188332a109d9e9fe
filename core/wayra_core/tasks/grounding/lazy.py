"""Attributes that are computed when first read."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any, TypeVar

T = TypeVar("T")


def lazy(compute: Callable[[Any], T]) -> "cached_property[T]":
    """Without Python 3.11's one lock for all instances, by which a long text stalls the others."""
    attribute = cached_property(compute)
    vars(attribute)["lock"] = nullcontext()
    return attribute
