"""Add perplexity to a folder of Parquet with Ray Data.

WAYRA_URL=gpu-host:8001 python examples/ray_data.py raw scored
"""

import sys

import pyarrow as pa
import ray

from wayra import WayraClient


class Scorer:
    """An actor, so that each worker keeps one connection."""

    def __init__(self, client: WayraClient) -> None:
        self.client = client

    def __call__(self, batch: pa.Table) -> pa.Table:
        scores = self.client.score(batch["text"].to_pylist())
        perplexity = pa.array(
            [score.perplexity for score in scores], pa.float64(), from_pandas=True
        )
        n_tokens = pa.array([score.n_tokens for score in scores], pa.int64())
        return batch.append_column("perplexity", perplexity).append_column("n_tokens", n_tokens)


def main(source: str, target: str) -> None:
    ray.data.read_parquet(source).map_batches(
        Scorer,
        fn_constructor_args=[WayraClient()],
        batch_format="pyarrow",
        batch_size=4096,
        compute=ray.data.ActorPoolStrategy(size=2),
        num_cpus=0.25,  # the workers mostly wait for the server
    ).write_parquet(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
