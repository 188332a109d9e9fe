"""The steps of scripts/train_shipped_checker.py that work on a network's weights."""

import copy

import torch

import tiny
import train_shipped_checker as script
from wayra_core.building import sources
from wayra_core.checkers import adapter
from wayra_core.training.checker.network import Network


def test_a_short_stage_keeps_only_its_share_of_the_change(tmp_path):
    base = tiny.checkpoint("bert", tmp_path / "base", max_position_embeddings=1024)
    network = Network(sources.find_base(str(base)))
    before = copy.deepcopy(adapter.trainable(network.model))

    def change_with(share):
        stage = script.ShortStage({"quantities": 10, "yes_or_no": 10}, 2e-4, share)
        network.model.load_state_dict(before, strict=False)
        script.train_short_stage(network, stage, {})
        after = adapter.trainable(network.model)
        return torch.cat([(after[name] - before[name]).detach().flatten() for name in before])

    whole_change = change_with(1.0)
    assert whole_change.abs().max() > 1e-5
    torch.testing.assert_close(change_with(0.75), 0.75 * whole_change, atol=1e-7, rtol=1e-3)
