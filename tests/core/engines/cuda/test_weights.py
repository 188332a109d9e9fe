"""Every version of the kernels' file of weights opens."""

import json

import pytest
import torch
from safetensors.torch import save_file

from wayra import SetupError
from wayra_core.engines.cuda import weights
from wayra_core.models.structure import Structure

SIZES = {"layers": 2, "heads": 4, "kv_heads": 2, "head_size": 12}
CHOICES = {"activation": "swiglu", "causal": True, "post_norm": False, "eps": 1e-6}


def write(folder, fields, tensor_name="after_prefix", **metadata):
    metadata["structure"] = json.dumps(SIZES | CHOICES | fields)
    save_file({tensor_name: torch.ones(3)}, folder / weights.FILE, metadata=metadata)


def test_a_file_of_release_1(tmp_path):
    write(tmp_path, {"centered": True}, "opening")
    structure, tensors = weights.load(tmp_path)
    assert structure == Structure(**SIZES, **CHOICES, norm_type="layer_norm")
    assert list(tensors) == ["after_prefix"]


def test_a_file_of_release_2(tmp_path):
    write(tmp_path, {"centered": False, "reach": [7, 0]})
    structure, tensors = weights.load(tmp_path)
    assert structure == Structure(**SIZES, **CHOICES, norm_type="rms_norm", sliding_windows=[7, 0])
    assert list(tensors) == ["after_prefix"]


def test_a_file_of_a_later_release_is_refused(tmp_path):
    write(tmp_path, {"norm_type": "rms_norm"}, version=str(weights.VERSION + 1))
    with pytest.raises(SetupError, match="upgrade it or build again"):
        weights.load(tmp_path)
