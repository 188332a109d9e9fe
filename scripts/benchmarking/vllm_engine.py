"""One vLLM engine, in a process of its own: `python vllm_engine.py SOCKET_DESCRIPTOR`.

`vllm_peer.py` starts this with the Python that has vLLM, so it imports nothing of Wayra's. Only
plain Python values pass through the socket, since the two sides may have different libraries.

The first message has the arguments of `vllm.LLM`. It is answered once the engine has started. Each
later message is a list of sequences to score.
"""

import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import vllm


def window_losses(engine: Any, windows: list[tuple[list[int], int]]) -> list[float]:
    """Given each window's token ids and a count, return the summed loss of its last `count`."""
    # vLLM must generate a token. Flat results spare its host a dict for each of the prompt's.
    options = vllm.SamplingParams(
        max_tokens=1, temperature=0, prompt_logprobs=0, flat_logprobs=True, detokenize=False
    )
    prompts = [{"prompt_token_ids": token_ids} for token_ids, _ in windows]
    outputs = engine.generate(prompts, options, use_tqdm=False)
    return [
        -sum(output.prompt_logprobs.logprobs[-count:])
        for output, (_, count) in zip(outputs, windows, strict=True)
    ]


def class_logits(engine: Any, sequences: list[list[int]]) -> list[list[float]]:
    """Given each sequence's token ids, return its logit for every class."""
    prompts = [{"prompt_token_ids": token_ids} for token_ids in sequences]
    options = vllm.PoolingParams(use_activation=False)
    outputs = engine.classify(prompts, pooling_params=options, use_tqdm=False)
    return [output.outputs.probs for output in outputs]


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    arguments = connection.recv()
    engine = vllm.LLM(**arguments)
    connection.send("started")
    score = class_logits if arguments["runner"] == "pooling" else window_losses
    with suppress(EOFError):  # The benchmark closes the socket when it has finished.
        while True:
            connection.send(score(engine, connection.recv()))


if __name__ == "__main__":
    main()
