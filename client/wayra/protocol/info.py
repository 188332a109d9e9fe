"""What `client.info()` returns: the models, engine and limits. Read the fields by name."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """A description of one served model."""

    name: str
    """The hub name or the folder that the model came from."""
    revision: str
    """The hub's commit, or a hash of the folder's files."""
    fingerprint: str
    """A hash of the weights, tokenizer, window and labels. Equal ones give comparable scores."""
    architecture: str
    """The kind of model, such as "llama" or "bert"."""
    estimator: bool
    """Whether the model estimates a whole text's perplexity, without scoring its tokens."""
    window: int
    """The most tokens that the model reads at once."""
    labels: list[str]
    """The checkpoint's classes in its own order, which is not the order of NLI's results."""
    batch_bytes: int
    """How many bytes of text one request should have, for the best speed."""
    student: bool = False
    """Whether `wayra distill` made the model. It reads all of a text, and runs on the CPU."""
    format: str | None = None
    """For a grounding checker, the way in which it is given its input."""
    shares_contexts: bool = False
    """Whether the model reads a context only once for neighbouring texts that have the same one."""
    adds_bos: bool = False
    """Whether its tokenizer begins a text with a BOS token, which every window then gets."""
    chat_fingerprint: str | None = None
    """A hash of `fingerprint` and the chat template, or None if the model can't score chats."""
    problem_type: str | None = None
    """What a classifier's config.json says of its outputs, such as "regression"."""


@dataclass(frozen=True, slots=True)
class Limits:
    """The sizes beyond which a request is refused. The client cuts calls to stay within them."""

    text_bytes: int
    """The most bytes in one text."""
    request_texts: int
    """The most texts or pairs in one request."""
    request_bytes: int
    """The most bytes of text in one request."""
    request_tokens: int
    """The most tokens that a request may put through the model, with those that windows repeat."""
    queue_length: int
    """How many requests may wait for one stage of a server."""


@dataclass(frozen=True, slots=True)
class ServerInfo:
    """A description of what a server, or a client in process, runs."""

    version: str
    """The release of Wayra that runs the models."""
    engine: str
    """What runs the models, such as "cuda" or "cpu"."""
    dtype: str
    """The precision that the models run in, such as "float16"."""
    models: dict[str, ModelInfo]
    """The key is `TASK` for each task's default model, and `TASK-NAME` for each named one.

    For instance, a model served with `--nli es=MODEL` has the key "nli-es".
    """
    limits: Limits
    """The sizes beyond which a request is refused."""
