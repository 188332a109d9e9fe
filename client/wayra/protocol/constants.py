"""Names, phrases and sizes that the server and the client agree on."""

VERSION = "0.2.0"
ENGINES = ("tensorrt", "cuda", "cpu")
"""In the order that `auto` tries them."""
SLICED = "_sliced"
"""Suffix of the model that takes what does not fit one pass of its ensemble."""
DIRECT = "_direct"
"""Suffix of the model that takes a small call in one tensor, and answers in one."""
BYTES, OFFSETS = "_bytes", "_offsets"
"""Suffixes of the two inputs that bring a student its texts as one buffer."""
TOO_LARGE = "does not fit one pass"
NOT_FINITE = "the model gave a value that is not finite"
AT_FAULT = "; the items at fault are "
"""May follow `NOT_FINITE`, and is followed by their indices."""
STAGE_DOWN = "a stage is down"
INTERACTIVE = 1
"""The priority that passes bulk work in the server's queues."""
TEXT_BYTES = 16 * 2**20
BYTES_A_TOKEN = 3
"""What requests are sized by."""
PASSAGE_SIZES = (1, 2, 3, 5)
"""Sentences in a passage. Every run of each size is tried."""
