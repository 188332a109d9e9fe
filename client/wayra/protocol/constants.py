"""Names and sizes that the client, the core and the server must agree on.

The server is NVIDIA's Triton, on which each of Wayra's models is several Triton models. The
ensemble is the one that takes a request through tokenizing, the network and reducing in one pass. A
student is a small, fast model made by `wayra distill`.
"""

VERSION = "0.3.0"

ENGINES = ("tensorrt", "cuda", "cpu")
"""The engines that can run a model, in the order that `--engine auto` tries them."""

SLICED = "_sliced"
"""The suffix of the Triton model that takes requests too large for one pass of the ensemble."""
DIRECT = "_direct"
"""The suffix of the Triton model that takes a small call in one tensor, and answers in one."""

BYTES = "_bytes"
"""The suffix of the input that brings a student all its texts end to end, as in `text_bytes`."""
OFFSETS = "_offsets"
"""The suffix of the input that says where each of those texts begins, as in `text_offsets`."""

INTERACTIVE = 1
"""The Triton priority with which a small request passes bulk work in the server's queues."""

MAX_TEXT_BYTES = 16 * 2**20
"""The most bytes that one text may have."""
BYTES_PER_TOKEN = 3
"""A low estimate, used to size requests before their texts have been tokenized."""

PASSAGE_SIZES = (1, 2, 3, 5)
"""The numbers of sentences in the passages of a long premise. Every run of each size is tried."""
