"""Has a language model, the *teacher*, score texts, to make the labels for `wayra distill`.

A student reads a text as words. A word's label is four sums over the teacher's tokens that end in
it: their loss, their number, and the same two without the tokens that repeat earlier text.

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
from wayra_core.students import words
from wayra_core.tasks.perplexity import repeats
from wayra_core.training import folder

_VERSION = 2
"""The version of the saved labels. A file's name is a hash of this, the teacher and the texts."""
_MAX_FILES = 128
_BYTE_HASHES = np.random.default_rng(0).integers(2**21, size=256)
"""A random number for each byte value. A token's hash is the sum of those of its bytes."""
_UNSCORED = np.zeros((0, 4), np.float16)


def label(
    client: WayraClient, model: str | None, texts: Sequence[bytes], work: Path, quiet: bool
) -> list[Array]:
    """Return each text's labels, as float16 `[words, 4]`, or no rows if it can't be scored.

    `model` picks the teacher among the client's perplexity models, and `work` is the folder for the
    files. A model that only estimates a whole text's perplexity has no losses for tokens, and is
    refused with `InputError`.
    """
    teacher = client.model_info("perplexity", model)
    if teacher.student or teacher.estimator:
        raise InputError(
            f"{teacher.name} only estimates perplexity, and a teacher must be a language model"
        )
    step = -(-len(texts) // _MAX_FILES)
    parts = [texts[start : start + step] for start in range(0, len(texts), step)]
    files = [work / f"{_file_name(teacher.fingerprint, part)}.npy" for part in parts]
    labels = list(map(_load, files))
    missing = [index for index, found in enumerate(labels) if not found]
    missing_texts = [text for index in missing for text in parts[index]]

    total = sum(map(len, texts))
    if done := total - sum(map(len, missing_texts)):
        note(f"the labels of {megabytes(done)} came from an earlier run")
    work.mkdir(parents=True, exist_ok=True)
    each_text = _ask_teacher(client, model, missing_texts)
    with closing(each_text), progress_bar([total], done, quiet) as bar:
        bar.set_description("labelling")
        for index in missing:
            labels[index] = [next(each_text) for _ in parts[index]]
            _save(labels[index], files[index])
            bar.update(sum(map(len, parts[index])))
    return [of_text for of_part in labels for of_text in of_part]


def _file_name(fingerprint: str, texts: Sequence[bytes]) -> str:
    return hashlib.sha256(b"\xff".join([f"{_VERSION} {fingerprint}".encode(), *texts])).hexdigest()


def _save(labels: list[Array], file: Path) -> None:
    """Write the texts' numbers of words, and then their labels. The file is named when whole."""
    # Given a real file, numpy does not notice if the last of its writes fails.
    contents = io.BytesIO()
    np.save(contents, list(map(len, labels)))
    np.save(contents, np.concatenate(labels))
    partial = file.with_name("partial.npy")
    with folder.writing(partial):
        partial.write_bytes(contents.getbuffer())
    partial.replace(file)


def _load(file: Path) -> list[Array]:
    """Return the labels that an earlier run left, or none if the file is missing or damaged."""
    try:
        with file.open("rb") as stream:
            counts, labels = np.load(stream), np.load(stream)
    except (OSError, ValueError, EOFError):
        return []
    return np.split(labels, counts.cumsum()[:-1])


def _ask_teacher(
    client: WayraClient, model: str | None, texts: list[bytes]
) -> Generator[Array, None, None]:
    """Score the texts with the teacher, and yield each one's labels in order."""
    for batch in client.iter_batches(
        "perplexity", map(bytes.decode, texts), model=model, tokens=True
    ):
        indices = range(batch.start, batch.start + batch.size)
        scored = [texts[index] for index in indices if index not in batch.errors]
        labels = iter(_by_word(Buffer.of(scored), batch.outputs) if scored else ())
        for index in indices:
            yield _UNSCORED if index in batch.errors else next(labels)


def _by_word(texts: Buffer, outputs: Tensors) -> list[Array]:
    """Sum the teacher's outputs for tokens into labels. A token belongs to its last byte's word."""
    data, offsets, token_counts = texts.data, texts.offsets, outputs["n_tokens"]
    character_starts = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))
    first_characters = character_starts.searchsorted(offsets[:-1]).repeat(token_counts)
    starts, ends = character_starts[outputs["token_spans"].T + first_characters]
    # The spans stand in for the ids, which a server does not give.
    running = np.concatenate([[0], _BYTE_HASHES[data].cumsum()])
    is_new = ~repeats.find_repeats((running[ends] - running[starts]) % 2**21, token_counts)

    read = words.read_all(texts)
    word_of_token = read.ends.searchsorted(np.maximum(ends, offsets[:-1].repeat(token_counts) + 1))
    losses = -outputs["token_log_probabilities"]
    sums = [
        np.bincount(word_of_token, weights, len(read.ends))
        for weights in (losses, None, losses * is_new, is_new)
    ]
    labels = np.split(np.stack(sums, axis=1).astype(np.float16), read.counts.cumsum()[:-1])
    return [own if count else _UNSCORED for own, count in zip(labels, token_counts, strict=True)]
