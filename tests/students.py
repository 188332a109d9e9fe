"""Students with random weights, and format 1 in plain loops with none of Wayra's code.

Stored students are scored by this definition for good, so a change of the format adds another.
"""

import functools
import json

import numpy as np
from safetensors.numpy import load_file, save_file

BITS = 7
KINDS = {
    "perplexity": ("perplexity", [], 4),
    "number": ("classify", ["quality"], 2),
    "truth": ("classify", ["false", "true"], 2),
}


def student(kind, folder):
    task, labels, values = KINDS[kind]
    chance = np.random.default_rng(0)
    shapes = {"patch": (32, 768), "pair": (128, 64), "out": (values, 64), "context": (64, 128)}
    weights = {
        f"{name}.weight": chance.normal(0, shape[1] ** -0.5, shape)
        for name, shape in (shapes | {"context_out": (values, 32)}).items()
    }
    weights |= {"context.bias": chance.normal(size=64), "context_out.bias": np.full(values, 0.1)}
    weights |= {"usual": np.array([0.9, 0.3, 0.8, 0.2][:values]), "spread": np.array([-3.0, 0.5])}
    table = chance.normal(size=(512 + (4 << BITS), 16)).astype(np.float16)
    table[255] = 0
    folder.mkdir(parents=True)
    stored = {name: each.astype(np.float32) for name, each in weights.items()}
    save_file(stored | {"table": table}, folder / "model.safetensors")
    config = {"model_type": "wayra-student", "format": 1, "wayra": "0.2.0", "task": task}
    config |= {"labels": labels, "teacher": {}, "training": {}, "held_out": {}, "warnings": []}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def table_rows(window, bits):
    rows, last = [], {}
    for place, byte in enumerate(window):
        hashes, total = {}, 0
        for length in range(1, 21):
            earlier = window[place - length + 1] if place >= length - 1 else 0
            total += earlier * pow(0x9E3779B1, length, 2**32)
            hashes[length] = (total + length) % 2**32
        flags = 0
        for bit, length in enumerate((4, 7, 11, 20)):
            flags |= (place - last.get((length, hashes[length]), -5000) <= 4096) << bit
            last[length, hashes[length]] = place
        runs = [
            512 + (number << bits) + (hashes[length] * 0x85EBCA6B % 2**32 >> 32 - bits)
            for number, length in enumerate((3, 5, 7, 10))
        ]
        rows.append([byte, 256 + 16 * place.bit_length() + flags, *runs])
    return np.array(rows + [[255] * 6] * (-len(rows) % 64)).reshape(-1, 64, 6)


@functools.cache
def sums(folder, text):
    w = {k: v.astype(np.float64) for k, v in load_file(folder / "model.safetensors").items()}
    data, total = text.encode(), np.zeros(len(w["usual"]))

    def gated(x):
        gate, up = np.split(x, 2, axis=1)
        return gate * up * np.exp(-np.logaddexp(0, -gate))

    for start in range(0, len(data), 16384):
        rows = table_rows(data[start : start + 16384], int(np.log2((len(w["table"]) - 512) / 4)))
        own = w["table"][rows].reshape(len(rows) * 8, -1) @ w["patch.weight"].T
        pairs = np.hstack([np.vstack([0 * own[:1], own[:-1]]), own])
        blocks = gated(pairs @ w["pair.weight"].T).reshape(len(rows), 8, -1).mean(axis=1)
        both = np.hstack([blocks, np.broadcast_to(blocks.mean(axis=0), blocks.shape)])
        context = gated(both @ w["context.weight"].T + w["context.bias"])
        context = context @ w["context_out.weight"].T + w["context_out.bias"]
        filled = (rows[:, :, 0] != 255).sum(axis=1, keepdims=True)
        raw = 8 * blocks @ w["out.weight"].T + (w["usual"] + context / 8) * filled
        if len(total) == 2:
            weight = np.logaddexp(0, raw[:, 1] / 8) + 1e-3
            total += (raw[:, 0] / 8 * w["spread"][1] + w["spread"][0]) @ weight, weight.sum()
        else:
            values = np.logaddexp(0, raw)
            values[:, 2:] *= (rows[:, :, 1] & 8 == 0).any(axis=1, keepdims=True)
            total += values.sum(axis=0)
    return total


def log_perplexity(folder, text, unrepeated=False):
    loss, tokens = sums(folder, text)[2 * unrepeated :][:2]
    return loss / max(tokens, 1) if text else np.nan


def value(folder, text):
    return np.divide(*sums(folder, text))


def center(folder, texts):
    """Shift a field's student so that half of these texts get a value above zero."""
    weights = load_file(folder / "model.safetensors")
    weights["spread"][0] -= np.median([value(folder, text) for text in texts])
    save_file(weights, folder / "model.safetensors")
    sums.cache_clear()
