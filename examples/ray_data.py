"""Add `perplexity` and `n_tokens` columns to a folder of Parquet files, with Ray Data.

    WAYRA_URL=gpu-host:8001 python examples/ray_data.py raw scored

The server does the computing, so Ray's workers need no GPU.
"""

import sys

import pyarrow as pa
import ray

from wayra import WayraClient


class Scorer:
    """Scores batches of rows. Ray runs a class as an actor, so each worker keeps one connection."""

    def __init__(self, client: WayraClient) -> None:
        self.client = client

    def __call__(self, batch: pa.Table) -> pa.Table:
        scores = self.client.score(batch["text"].to_pylist())
        # An empty text's perplexity is NaN, which `from_pandas` stores as null.
        perplexity = pa.array(
            [score.perplexity for score in scores], pa.float64(), from_pandas=True
        )
        n_tokens = pa.array([score.n_tokens for score in scores], pa.int64())
        return batch.append_column("perplexity", perplexity).append_column("n_tokens", n_tokens)


def main(input_folder: str, output_folder: str) -> None:
    scored = ray.data.read_parquet(input_folder).map_batches(
        Scorer,
        fn_constructor_args=[WayraClient()],
        batch_format="pyarrow",
        batch_size=4096,
        compute=ray.data.ActorPoolStrategy(size=2),
        num_cpus=0.25,  # the workers mostly wait for the server
    )
    scored.write_parquet(output_folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
