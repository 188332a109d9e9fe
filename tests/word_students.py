"""Students of format 2 with random weights, which have seen English, Spanish and Portuguese."""

import hashlib

import numpy as np

from wayra_core.students import format as f
from wayra_core.training.network import write_weights

KNOWN = [
    "The wind comes down from the mountains in the afternoon.",
    "The river runs past the old mill and the lake.",
    "The children come home early from the harbour.",
]
UNSEEN = "风从山上吹下来，湖面变得灰暗而汹涌，渔民们早早地回到了港口。"  # noqa: RUF001
LABELS = {"perplexity": [], "number": ["quality"], "truth": ["false", "true"], "like": ["like"]}
KINDS = list(LABELS)


def weights(kind, seed=0):
    rng = np.random.default_rng(seed)
    heads, units = 2 if kind == "perplexity" else 1, 8
    arrays = {
        "scales": rng.uniform(0.005, 0.01, (1, f.WIDTH)),
        "traits": rng.normal(0, 0.5, (f.TRAIT_ROWS, f.WIDTH)),
        "dense": rng.normal(0, 0.2, (2 * f.WIDTH + 1, f.WIDTH)),
        "head_hidden": rng.normal(0, 0.3, (heads, units, f.HEAD_INPUTS)),
        "head_output": rng.normal(0, 0.2, (heads, 2, f.HEAD_INPUTS + units)),
    }
    arrays["scales"][:, f.CHECK_COLUMN] = 0
    arrays["head_output"][:, 1] *= 0.05 if kind == "perplexity" else 0
    arrays["head_output"][:, :, f.WIDTH] = (6, 1.5) if kind == "perplexity" else (0, 1)
    table = rng.integers(-127, 128, (1024, f.WIDTH), np.int8)
    table[0] = 0
    return {name: array.astype(np.float32) for name, array in arrays.items()} | {"table": table}


def student(kind, folder):
    folder.mkdir(parents=True)
    write_weights(weights(kind), folder / f.WEIGHTS)
    f.StudentConfig(
        task="perplexity" if kind == "perplexity" else "classify",
        labels=LABELS[kind],
        problem_type="multi_label_classification" if kind == "like" else None,
        teacher={},
        training={},
        held_out={},
        warnings=[],
        coverage=f.Coverage(languages=["en", "es", "pt"], scripts=["LATIN"], min_familiarity=0.5),
        weights_sha256=hashlib.sha256((folder / f.WEIGHTS).read_bytes()).hexdigest(),
    ).save(folder)
    return folder
