"""Reading what a team has to train a checker on: labelled answers, plain documents, or both.

A *checker* is the model that `wayra train-checker` trains to mark the words of an answer that its
sources do not support. Answers are later constructed from the plain documents.
"""

import heapq
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from random import Random
from typing import Any

from wayra.corpus.curate.scan import scan
from wayra.corpus.curate.spelling import parse_truth
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.readers import ReadOptions
from wayra.corpus.read.sources import Source
from wayra.protocol import grounding_items, printed
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Span
from wayra.terminal import counted, note, printable
from wayra_core.tasks.grounding.sources import Sources
from wayra_core.training.checker.examples import Example

MAX_ANSWERS = 200_000
_MAX_DOCUMENTS = 5_000
_MAX_DOCUMENT_CHARACTERS = 20_000


@dataclass(frozen=True, kw_only=True)
class RowFields:
    """Where a row holds each value. A row has either a document's text, or an answer."""

    text: Field
    answer: Field
    sources: Field
    question: Field
    spans: Field
    """The list of the answer's unsupported spans of characters."""
    label: Field
    """True if the whole answer is supported, and false if it is not."""


@dataclass
class Material:
    """The labelled answers, and a random sample of the documents."""

    answers: list[Example] = field(default_factory=list)
    documents: list[str] = field(default_factory=list)
    """The rows' texts, and the sources of the answers that have no label."""


def read(
    inputs: Sequence[Source], read_options: ReadOptions, fields: RowFields, seed: int, quiet: bool
) -> Material:
    """Read every row. A bad one raises InputError, since training on the rest could mislead."""
    material = Material()
    sample = _DocumentSample(seed)
    unlabelled_count = 0
    for rows, source in scan(inputs, read_options, quiet):
        columns = {name: rows.first_filled(each)[0] for name, each in vars(fields).items()}
        for index, row_number in enumerate(rows.row_numbers):
            row = {name: _cell(values[index]) for name, values in columns.items()}
            try:
                if fault := rows.faults.get(row_number):
                    raise InputError(fault.reason)
                _add_row(row, material.answers, sample)
            except InputError as error:
                location = f"{source.label}, {rows.unit} {row_number}"
                raise InputError(printable(f"{location}: {error}")) from None
            has_label = row["spans"] is not None or row["label"] is not None
            unlabelled_count += row["answer"] is not None and not has_label
    if unlabelled_count:
        note(
            f"found no label for {counted(unlabelled_count, 'answer')}, so only their sources are "
            "used; name the field with --label-field or --spans-field"
        )
    material.documents = sample.documents()
    return material


def _cell(value: Any) -> Any:
    """Return None for a value that is absent or empty."""
    return None if value is ABSENT or value == "" else value


def _add_row(row: dict[str, Any], answers: list[Example], sample: "_DocumentSample") -> None:
    """Add a labelled answer to `answers`, and any other row's text or sources to `sample`.

    An answer that is labelled false without spans is `faulty` as a whole: some word of it is wrong.
    """
    if row["answer"] is None:
        if isinstance(row["text"], str):
            sample.add(row["text"])
        return
    if row["sources"] is None:
        raise InputError("the answer has no sources; name their field with --sources-field")
    item = (row["answer"], printed.list_in(row["sources"]), row["question"])
    encoded = grounding_items.encode_item(item)
    if isinstance(encoded, InputError):
        raise encoded
    answer, sources_json, question, _ = encoded
    texts = Sources(sources_json).texts.values()
    if row["spans"] is None and row["label"] is None:
        for text in texts:
            sample.add(text)
        return

    spans = _parse_spans(printed.list_in(row["spans"]) or [], len(answer))
    is_supported = not spans if row["label"] is None else parse_truth(str(row["label"]))
    if is_supported is None:
        raise InputError(f"the label {row['label']!r:.40} is not true or false")
    if is_supported and spans:
        raise InputError("the answer is labelled as supported, yet it has unsupported spans")
    if len(answers) == MAX_ANSWERS:
        raise InputError(f"there are over {MAX_ANSWERS:,} answers; train on a sample of them")
    answers.append(
        Example(
            sources=json.loads(sources_json),
            question=question,
            answer=answer,
            unsupported=spans,
            faulty=[] if is_supported or spans else [(0, len(answer))],
        )
    )


def _parse_spans(values: Any, answer_length: int) -> list[Span]:
    """Check a row's spans, each of which is `[start, end]` or an object with those two keys."""
    if not isinstance(values, list):
        raise InputError("the unsupported spans must be a list, which is empty if there are none")
    spans = []
    for span in values:
        match span:
            case [int(start), int(end)] | {"start": int(start), "end": int(end)} if (
                0 <= start < end <= answer_length
            ):
                spans.append((start, end))
            case _:
                raise InputError(
                    f"{span!r:.40} is no [start, end] with 0 <= start < end <= {answer_length}"
                )
    return spans


class _DocumentSample:
    """Keeps a bounded number of distinct documents: those with the lowest hashes."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._by_hash: dict[bytes, str] = {}

    def add(self, text: str) -> None:
        text = text.encode(errors="replace").decode()
        digest = sha256(f"{self._seed} {text}".encode()).digest()
        # A book is sampled in the middle as often as at its start.
        start = Random(digest).randint(0, max(len(text) - _MAX_DOCUMENT_CHARACTERS, 0))
        self._by_hash[digest] = text[start : start + _MAX_DOCUMENT_CHARACTERS]
        if len(self._by_hash) > 2 * _MAX_DOCUMENTS:
            self._by_hash = dict(heapq.nsmallest(_MAX_DOCUMENTS, self._by_hash.items()))

    def documents(self) -> list[str]:
        return [text for _, text in heapq.nsmallest(_MAX_DOCUMENTS, self._by_hash.items())]
