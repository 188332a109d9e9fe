"""Packing sequences into rows: every shape lies in a profile, and every token has its own slot."""

from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wayra import ServerError, SetupError
from wayra_core.arrays import concat_ranges, positions_within
from wayra_core.engines import shapes
from wayra_core.packed import Packed
from wayra_core.pipeline import packing
from wayra_core.pipeline.forward import start_within_memory


def for_graph(window, heads, profiles, labels=0):
    spec = SimpleNamespace(window=window, profiles=profiles, labels=[""] * labels)
    spec.token_width, spec.input_type = 0, "int32"
    return shapes.for_graph(spec, heads)


CUSTOM_PROFILES = [
    [[1, 24], [2, 40], [3, 100]],
    [[4, 24], [8, 100], [9, 100]],
    [[1, 200], [4, 300], [6, 300]],
]
MODELS = [
    (False, for_graph(1024, 9, [])),
    (False, for_graph(8192, 32, [])),
    (False, for_graph(8, 2, [])),
    (False, for_graph(510, 12, [])),
    (False, for_graph(512, 12, [], labels=50_000)),
    (False, for_graph(300, 4, CUSTOM_PROFILES)),
    (True, shapes.for_estimator(512, None, False, [])),
    (True, shapes.for_profiles(512, [[[1, 1], [512, 512], [2048, 512]]])),
]


@settings(max_examples=150)
@given(st.sampled_from(MODELS), st.integers(0, 1500), st.floats(0, 1), st.integers(0, 99))
def test_every_shape_lies_in_a_profile(model, count, longest, seed):
    padded, sizes = model
    spec = SimpleNamespace(
        **asdict(sizes),
        is_estimator=padded,
        ragged=False,
        capacity=sizes.max_rows * sizes.widths[-1],
    )
    lengths = np.random.default_rng(seed).integers(
        1, max(int(longest**3 * sizes.widths[-1]), 1) + 1, count
    )
    groups = list(packing.split_to_fit(spec, lengths, 32_768))
    assert sorted(index for indices, _ in groups for index in indices) == list(range(count))
    if whole := packing.fit_shape(spec, lengths):
        groups.append((np.arange(count), whole))
    for indices, placement in groups:
        # Triton may merge these rows with other callers', up to the batch size.
        assert 1 <= placement.rows <= sizes.max_rows
        for rows in {placement.rows, (placement.rows + sizes.max_rows) // 2, sizes.max_rows}:
            assert any(
                low[0] <= rows <= high[0] and low[1] <= placement.width <= high[1]
                for low, _, high in sizes.profiles
            )
        slots = concat_ranges(placement.offsets, lengths[indices])
        assert (
            len(np.unique(slots)) == len(slots) and (slots < placement.rows * placement.width).all()
        )
        assert (placement.offsets % placement.width + lengths[indices] <= placement.width).all()


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ([[1, 16], [4, 64], [8, 128]], "no profile covers 1 row of 256"),
        ([[1, 16], [9, 64], [8, 256]], "min <= opt <= max"),
    ],
)
def test_profiles_that_would_not_do(profile, message):
    with pytest.raises(SetupError, match=message):
        for_graph(256, 4, [profile])


def test_a_batch_is_split_until_it_fits_in_memory():
    def start(batch):
        if len(batch) > 10:
            raise MemoryError
        return lambda: batch.table[0, batch.has_output]

    def batch(*lengths):
        return Packed(
            "sequence",
            np.array([np.arange(sum(lengths)), *[positions_within(np.array(lengths))] * 2]),
        )

    engine = SimpleNamespace(start=start)
    assert start_within_memory(engine, batch(9, 3, 8, 1, 10))().tolist() == [0, 9, 12, 20, 21]
    with pytest.raises(ServerError, match="out of memory for one sequence of 11"):
        start_within_memory(engine, batch(2, 11))
