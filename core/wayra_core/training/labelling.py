"""Has a language model, the *teacher*, score texts, to make the labels for `wayra distill`.

The small model that learns from them reads a text in *blocks* of 64 bytes, each of which is 8
*patches* of 8 bytes. A patch's label is four sums over the tokens that end in it: their loss, their
number, and the same two without the tokens that repeat earlier text.

Labelling is slow, so the labels are saved in files as they come, and a stopped run carries on.
"""

import hashlib
import io
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from wayra import WayraClient
from wayra.protocol.buffers import Buffer
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array, Tensors
from wayra.terminal import megabytes, note, progress_bar
from wayra_core.arrays import starts_of
from wayra_core.students import format as f
from wayra_core.students.network import PATCHES
from wayra_core.tasks.perplexity import repeats
from wayra_core.training import folder

_VERSION = 1
"""The version of the saved labels. A file's name is a hash of this, the teacher and the texts."""
_FILES = 128
"""The texts are divided among at most this many files of labels."""
_BYTE_HASHES = np.random.default_rng(0).integers(2**21, size=256)
"""A random number for each byte value. A token's hash is the sum of those of its bytes."""


def label(
    client: WayraClient, model: str | None, texts: Sequence[bytes], kept: Path, quiet: bool
) -> Array:
    """Return the labels of all the texts' blocks, in order, as float16 `[blocks, PATCHES, SUMS]`.

    `model` picks the teacher among the client's perplexity models, and `kept` is the folder for the
    files. A text that the teacher can't score gets zeros. A model that only estimates a whole
    text's perplexity has no losses for tokens, and is refused with `InputError`.
    """
    teacher = client.model_info("perplexity", model)
    if teacher.student or teacher.estimator:
        raise InputError(
            f"{teacher.name} only estimates perplexity, and a teacher must be a language model"
        )
    step = -(-len(texts) // _FILES)
    parts = [texts[start : start + step] for start in range(0, len(texts), step)]
    # Labels from before every window had a BOS token must not be mixed with today's.
    identity = f"{teacher.fingerprint} with BOS" if teacher.adds_bos else teacher.fingerprint
    files = [kept / f"{_name(identity, part)}.npy" for part in parts]
    lacking = [
        (part, file) for part, file in zip(parts, files, strict=True) if not _is_whole(file, part)
    ]
    sizes = [sum(map(len, part)) for part, _ in lacking]
    if done := (total := sum(map(len, texts))) - sum(sizes):
        note(f"the labels of {megabytes(done)} came from an earlier run")
    kept.mkdir(parents=True, exist_ok=True)
    each_text = _labels(client, model, [text for part, _ in lacking for text in part])
    with closing(each_text), progress_bar([total], done, quiet) as bar:
        bar.set_description("labelling")
        for (part, file), size in zip(lacking, sizes, strict=True):
            _save(np.concatenate([next(each_text) for _ in part]), file)
            bar.update(size)
    return np.concatenate([np.load(file, mmap_mode="r") for file in files])


def _save(labels: Array, file: Path) -> None:
    """Write a file of labels, which gets its name only when it is whole."""
    # Given a real file, numpy does not notice if the last of its writes fails.
    contents = io.BytesIO()
    np.save(contents, labels)
    partial = file.with_name("partial.npy")
    with folder.writing(partial):
        partial.write_bytes(contents.getbuffer())
    partial.replace(file)


def _is_whole(file: Path, texts: Sequence[bytes]) -> bool:
    """Return whether an earlier run left all these texts' labels, and not a damaged file."""
    try:
        labels = np.lib.format.open_memmap(file, mode="r")
    except (OSError, ValueError):
        return False
    blocks = sum(-(-len(text) // f.BLOCK) for text in texts)
    return bool(labels.shape == (blocks, PATCHES, f.SUMS))


def _name(fingerprint: str, texts: Sequence[bytes]) -> str:
    return hashlib.sha256(b"\xff".join([f"{_VERSION} {fingerprint}".encode(), *texts])).hexdigest()


def _labels(
    client: WayraClient, model: str | None, texts: list[bytes]
) -> Generator[Array, None, None]:
    """Score the texts with the teacher, and yield each one's labels in order."""
    for batch in client.iter_batches(
        "perplexity", map(bytes.decode, texts), model=model, tokens=True
    ):
        indices = range(batch.start, batch.start + batch.size)
        scored = [texts[index] for index in indices if index not in batch.errors]
        labels = iter(_by_patch(Buffer.of(scored), batch.outputs) if scored else ())
        for index in indices:
            blocks = -(-len(texts[index]) // f.BLOCK)
            failed = index in batch.errors
            yield np.zeros((blocks, PATCHES, f.SUMS), np.float16) if failed else next(labels)


def _by_patch(texts: Buffer, outputs: Tensors) -> list[Array]:
    """Sum the teacher's outputs for tokens into each text's labels.

    A token belongs to the patch of its last byte.
    """
    data, offsets, counts = texts.data, texts.offsets, outputs["n_tokens"]
    characters = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))
    firsts = characters.searchsorted(offsets[:-1]).repeat(counts)
    starts, ends = characters[outputs["token_spans"].T + firsts]
    # The spans stand in for the ids, which a server does not give.
    running = np.concatenate([[0], _BYTE_HASHES[data].cumsum()])
    new = ~repeats.find_repeats((running[ends] - running[starts]) % 2**21, counts)
    blocks = -(-np.diff(offsets) // f.BLOCK)
    last = np.maximum(ends - 1 - offsets[:-1].repeat(counts), 0)
    patches = (starts_of(blocks) * PATCHES).repeat(counts) + last // f.PATCH
    loss, size = -outputs["token_log_probabilities"], blocks.sum() * PATCHES
    sums = [np.bincount(patches, each, size) for each in (loss, None, loss * new, new)]
    table = np.stack(sums, axis=1).astype(np.float16).reshape(-1, PATCHES, f.SUMS)
    return np.split(table, blocks.cumsum()[:-1])
