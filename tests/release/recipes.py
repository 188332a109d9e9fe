"""The builds that release 1 makes for these tests, as options of `wayra build`."""

import json
import shutil

import onnx

import tiny

FAMILIES = ("llama", "qwen2", "gpt2", "bert", "roberta", "xlm-roberta", "deberta-v2", "deberta-v3")
EXTERNAL_WEIGHTS = ("estimator.onnx.data", "estimator.onnx_data")
"""Release 1 left weights of any other name out of the fingerprint, so those are not pinned."""


def all_recipes(checkpoints, folder):
    """By name. The estimators are saved in `folder`, unless they are there already."""

    def alone(task, model, engine, *more):
        other = "nli" if task == "perplexity" else "perplexity"
        return [f"--{task}={model}", f"--{other}=none", f"--engine={engine}", *more]

    def family(kind, *more):
        return alone(task_of(kind), checkpoints(kind), "cuda", *more)

    inline = folder / "inline"
    if not inline.exists():
        tiny.estimator(inline)
    return {
        "cpu": [
            f"--perplexity={checkpoints('llama')}",
            f"--nli={checkpoints('bert')}",
            "--engine=cpu",
        ],
        **{kind: family(kind) for kind in FAMILIES},
        "window": family("llama", "--window=32"),
        "labels": family("bert", "--nli-labels=refutes,supports,nei"),
        "estimator": alone("perplexity", inline, "cpu"),
        **{
            name: alone("perplexity", _with_external_weights(inline, name), "cpu")
            for name in EXTERNAL_WEIGHTS
        },
        # Of an estimator, which needs no export.
        "tensorrt": alone("perplexity", inline, "tensorrt", "--no-compile"),
    }


def task_of(kind):
    return "perplexity" if kind in tiny.LANGUAGE_MODELS else "nli"


def fingerprints(built):
    models = json.loads((built / "manifest.json").read_text())["models"]
    return {task: model["fingerprint"] for task, model in models.items()}


def _with_external_weights(inline, name):
    folder = inline.with_name(name.replace(".", "-"))
    if not folder.exists():
        shutil.copytree(inline, folder)
        graph = folder / "estimator.onnx"
        onnx.save(onnx.load(graph), graph, save_as_external_data=True, location=name)
    assert (folder / name).stat().st_size
    return folder
