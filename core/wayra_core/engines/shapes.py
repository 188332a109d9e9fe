"""The shapes that a forward model takes, and the TensorRT profiles that cover them."""

from dataclasses import dataclass

import numpy as np

from wayra.protocol.errors import SetupError
from wayra_core.manifest import ModelSpec, Profile

CAUSAL_BLOCKS = 4
"""That the `cpu` engine cuts a row's queries into. None may be empty, so no row is narrower."""
_PASS_TOKENS = 65_536
_PASS_VALUES = 2**24  # a token has an output for each label, and a student's many bytes of input
_NARROWEST, _NARROW = 16, 128
_RAGGED_WIDTH = 256
_ATTENTION_SCORES = 2**30  # should TensorRT not fuse attention, it holds them all at once
_ESTIMATOR_ROWS = 512


@dataclass(frozen=True)
class Shapes:
    max_rows: int
    widths: list[int]
    profiles: list[Profile]


def ragged(spec: ModelSpec) -> Shapes:
    return Shapes(-(-_pass_tokens(spec) // _RAGGED_WIDTH), [_RAGGED_WIDTH], [])


def for_graph(spec: ModelSpec, heads: int) -> Shapes:
    window, profiles = spec.window, spec.profiles
    rows = min(_pass_tokens(spec) // window, _ATTENTION_SCORES // (heads * window**2), 256)
    return _requested(window, profiles) if profiles else _default(window, max(rows, 1))


def for_estimator(
    window: int, rows: int | None, fixed_width: bool, profiles: list[Profile]
) -> Shapes:
    rows = rows or _ESTIMATOR_ROWS
    if fixed_width and not profiles:
        profiles = [[[1, window], [max(rows // 2, 1), window], [rows, window]]]
    return _requested(window, profiles) if profiles else _default(window, rows)


def within(window: int, profiles: list[Profile]) -> Shapes:
    """The most that profiles allow. Triton merges rows freely, so no row count may be left out."""
    edges = {shape[1] for profile in profiles for shape in (profile[0], profile[2])}
    reach = {width: _rows_covered(profiles, width) for width in sorted({*_widths(window), *edges})}
    if not reach[window]:
        raise SetupError(f"no profile covers 1 row of {window} tokens, the model's window")
    widths = [width for width, rows in reach.items() if width <= window and rows >= reach[window]]
    return Shapes(reach[window], widths, profiles)


def _pass_tokens(spec: ModelSpec) -> int:
    each = max(len(spec.labels), spec.token_width * np.dtype(spec.input_type).itemsize, 1)
    return max(min(_PASS_TOKENS, _PASS_VALUES // each), spec.window)


def _requested(window: int, profiles: list[Profile]) -> Shapes:
    for profile in profiles:
        for sizes in zip(*profile, strict=True):
            if not 1 <= sizes[0] <= sizes[1] <= sizes[2] or profile[2][1] > window:
                text = ",".join(f"{rows}x{width}" for rows, width in profile)
                raise SetupError(
                    f"the profile {text} must have 1 <= min <= opt <= max, and no width above the "
                    f"model's window of {window}"
                )
    return within(window, profiles)


def _default(window: int, rows: int) -> Shapes:
    widths = _widths(window)
    narrow = [width for width in widths if width <= _NARROW]
    profiles = [[[1, narrow[0]], [max(rows // 4, 1), narrow[-2:][0]], [rows, narrow[-1]]]]
    if wide := widths[len(narrow) :]:
        profiles.append([[1, wide[0]], [max(rows // 2, 1), window], [rows, window]])
    return Shapes(rows, widths, profiles)


def _widths(window: int) -> list[int]:
    """Few, so that callers' requests often have equal widths and share a pass."""
    return [*(_NARROWEST << step for step in range(32) if _NARROWEST << step < window), window]


def _rows_covered(profiles: list[Profile], width: int) -> int:
    covered = 0
    for smallest, _, largest in sorted(profiles):
        if smallest[1] <= width <= largest[1] and smallest[0] <= covered + 1:
            covered = max(covered, largest[0])
    return covered
