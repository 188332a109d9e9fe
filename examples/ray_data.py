"""Add `perplexity` and `n_tokens` columns to a folder of Parquet files, with Ray Data.

    WAYRA_URL=gpu-host:8001 python examples/ray_data.py raw scored
    python examples/ray_data.py raw scored student/

In the first form a server does the computing, so Ray's workers need no GPU and little CPU. In the
second, each worker runs the named model in its own process, and there is no server.
"""

import sys

import pyarrow as pa
import ray

from wayra import WayraClient


class Scorer:
    """Scores batches of rows. Ray runs a class as an actor, so each worker keeps one client."""

    def __init__(self, client: WayraClient) -> None:
        self.client = client

    def __call__(self, batch: pa.Table) -> pa.Table:
        scores = self.client.score(batch["text"].to_pylist())
        # A text with no score has NaN, which `from_pandas` stores as null.
        perplexity = pa.array(
            [score.perplexity for score in scores], pa.float64(), from_pandas=True
        )
        n_tokens = pa.array([score.n_tokens for score in scores], pa.int64())
        return batch.append_column("perplexity", perplexity).append_column("n_tokens", n_tokens)


def main(input_folder: str, output_folder: str, model: str | None = None) -> None:
    client = WayraClient.in_process(perplexity=model) if model else WayraClient()
    dataset = ray.data.read_parquet(input_folder)
    # An actor that runs the model needs a core, and reading and writing need one that is free.
    actor_count = max(1, int(ray.cluster_resources()["CPU"]) - 1) if model else 2
    scored = dataset.map_batches(
        Scorer,
        fn_constructor_args=[client],
        batch_format="pyarrow",
        batch_size=4096,
        compute=ray.data.ActorPoolStrategy(size=actor_count),
        num_cpus=1 if model else 0.25,  # with a server, the workers mostly wait
    )
    scored.write_parquet(output_folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
