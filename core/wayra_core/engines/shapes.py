"""Chooses the `[rows, width]` input shapes that a built model accepts.

A build calls one of these functions and stores the resulting `Shapes` in the model's spec. The
tokenizer then emits only those shapes, and Triton merges requests up to `max_rows`.

- The *window* is the most tokens in one sequence, and a *pass* is one run of the model.
- A *profile* is a TensorRT optimization profile: the `[min, opt, max]` shapes, each
  `[rows, width]`, that a plan is compiled for. Users may give their own.
- An *estimator* is a ready-made graph or plan that predicts one perplexity for each padded row.
"""

import math
from dataclasses import dataclass

from wayra.protocol.errors import SetupError
from wayra_core.manifest import ModelSpec, Profile

CAUSAL_BLOCKS = 4
"""The `cpu` engine cuts a row's queries into this many blocks, to skip masked attention scores.

No block may be empty, so no row may be narrower than this.
"""
_MAX_TOKENS_PER_PASS = 65_536
_MAX_VALUES_PER_PASS = 2**24
"""This bounds a pass's memory where each token has an output for each of many labels."""
_MAX_SCORES_PER_PASS = 2**30
"""If TensorRT does not fuse attention, it holds all of a pass's attention scores at once."""
_MAX_GRAPH_ROWS = 256
_DEFAULT_ESTIMATOR_ROWS = 512
_MIN_WIDTH = 16
_MAX_NARROW_WIDTH = 128
"""By default, one profile covers the widths up to this, and another covers the rest."""
_RAGGED_WIDTH = 256


@dataclass(frozen=True)
class Shapes:
    """The fields of a `ModelSpec` that say which shapes its model takes."""

    max_rows: int
    widths: list[int]
    """The widths that rows are padded to, in ascending order."""
    profiles: list[Profile]


def ragged(spec: ModelSpec) -> Shapes:
    """Return the shapes for the `cuda` engine, where a sequence may run on into the next row.

    Rows mean nothing to that engine. They only let Triton, which counts rows, bound the tokens.
    """
    max_rows = math.ceil(_tokens_per_pass(spec) / _RAGGED_WIDTH)
    return Shapes(max_rows, [_RAGGED_WIDTH], [])


def for_graph(spec: ModelSpec, heads: int) -> Shapes:
    """Return the shapes for a graph that Wayra exports, of a model with `heads` attention heads."""
    window = spec.window
    if spec.profiles:
        return _from_user_profiles(window, spec.profiles)
    max_rows = min(
        _tokens_per_pass(spec) // window,
        _MAX_SCORES_PER_PASS // (heads * window**2),
        _MAX_GRAPH_ROWS,
    )
    return _default_shapes(window, max(max_rows, 1))


def for_estimator(
    window: int, rows: int | None, fixed_width: bool, profiles: list[Profile]
) -> Shapes:
    """Return the shapes for an estimator's graph.

    `rows` is the graph's batch size if that is fixed, and `fixed_width` says whether it takes only
    rows of exactly `window` tokens. `profiles` are the user's, if any.
    """
    rows = rows or _DEFAULT_ESTIMATOR_ROWS
    if fixed_width and not profiles:
        profiles = [[[1, window], [max(rows // 2, 1), window], [rows, window]]]
    if profiles:
        return _from_user_profiles(window, profiles)
    return _default_shapes(window, rows)


def for_profiles(window: int, profiles: list[Profile]) -> Shapes:
    """Return the most rows and widths that `profiles` allow, or raise `SetupError` if none.

    The rows are those that are covered at the full window. A narrower width is used only if it is
    covered for at least as many rows.
    """
    candidate_widths = set(_standard_widths(window))
    for smallest, _, largest in profiles:
        candidate_widths |= {smallest[1], largest[1]}
    max_rows = _rows_covered(profiles, window)
    if not max_rows:
        raise SetupError(f"no profile covers 1 row of {window} tokens, the model's window")
    widths = [
        width
        for width in sorted(candidate_widths)
        if width <= window and _rows_covered(profiles, width) >= max_rows
    ]
    return Shapes(max_rows, widths, profiles)


def _tokens_per_pass(spec: ModelSpec) -> int:
    """Return the most tokens in a pass, which is never less than one window."""
    values_per_token = max(len(spec.labels), 1)
    return max(min(_MAX_TOKENS_PER_PASS, _MAX_VALUES_PER_PASS // values_per_token), spec.window)


def _from_user_profiles(window: int, profiles: list[Profile]) -> Shapes:
    """Check the profiles that a user gave, and return the shapes that they allow."""
    for profile in profiles:
        is_ordered = all(1 <= low <= opt <= high for low, opt, high in zip(*profile, strict=True))
        max_width = profile[2][1]
        if not is_ordered or max_width > window:
            text = ",".join(f"{rows}x{width}" for rows, width in profile)
            raise SetupError(
                f"the profile {text} must have 1 <= min <= opt <= max, and no width above the "
                f"model's window of {window}"
            )
    return for_profiles(window, profiles)


def _default_shapes(window: int, max_rows: int) -> Shapes:
    """Return the standard widths, with one profile for narrow rows and one for any wider ones."""
    widths = _standard_widths(window)
    narrow = [width for width in widths if width <= _MAX_NARROW_WIDTH]
    wide = widths[len(narrow) :]
    usual_narrow = narrow[-2] if len(narrow) > 1 else narrow[0]
    profiles = [[[1, narrow[0]], [max(max_rows // 4, 1), usual_narrow], [max_rows, narrow[-1]]]]
    if wide:
        profiles.append([[1, wide[0]], [max(max_rows // 2, 1), window], [max_rows, window]])
    return Shapes(max_rows, widths, profiles)


def _standard_widths(window: int) -> list[int]:
    """Return powers of two below the window, and then the window itself.

    There are few of them, so that different requests often have equal widths and can share a pass.
    """
    widths = []
    width = _MIN_WIDTH
    while width < window:
        widths.append(width)
        width *= 2
    return [*widths, window]


def _rows_covered(profiles: list[Profile], width: int) -> int:
    """Return the largest `n` such that profiles cover every row count from 1 to `n` at `width`.

    Triton merges the rows of requests freely, so no count in between may be left out.
    """
    covered = 0
    for (min_rows, min_width), _, (max_rows, max_width) in sorted(profiles):
        if min_width <= width <= max_width and min_rows <= covered + 1:
            covered = max(covered, max_rows)
    return covered
