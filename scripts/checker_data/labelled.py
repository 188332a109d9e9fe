"""The answers that people have labelled: RAGTruth, SummEdits and ExpertQA."""

import gzip
import json
import re
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from wayra.protocol.schema import Span
from wayra_core.training.checker.examples import Example

SETS = ("ragtruth", "summedits", "expertqa")
SUMMARY_DOMAINS = ("news", "podcast", "samsum", "scitldr")


def read(folder: Path) -> dict[str, list[Example]]:
    return {
        "ragtruth": list(map(answer, json_lines(folder / "answers.jsonl"))),
        "summedits": list(map(_summary, json_lines(folder / "edited_summaries.jsonl.gz"))),
        "expertqa": list(map(answer, json_lines(folder / "expert_claims.jsonl.gz"))),
    }


def json_lines(path: Path) -> list[dict[str, Any]]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return list(map(json.loads, content.splitlines()))


def answer(row: dict[str, Any]) -> Example:
    """Read a row that has `supported`, and perhaps `unsupported_spans`."""
    spans = [(start, end) for start, end in row.get("unsupported_spans", [])]
    return Example(
        sources=row["sources"],
        question=row["question"] or "",
        answer=row["answer"],
        unsupported=spans,
        faulty=[] if row["supported"] or spans else [(0, len(row["answer"]))],
        group=str(row["source_id"]),
    )


def _summary(row: dict[str, Any]) -> Example:
    """An edit made a summary false. If it changed several places, any of them may be the cause."""
    changes = [] if row["supported"] else _changed_spans(row["before_the_edit"], row["answer"])
    return Example(
        sources=row["sources"],
        answer=row["answer"],
        unsupported=changes if len(changes) == 1 else [],
        faulty=changes if len(changes) > 1 else [],
        group=row["domain"],
    )


def _changed_spans(before: str, after: str) -> list[Span]:
    """Return the runs of words that an edit changed. A deletion stands for the words around it."""
    words = list(re.finditer(r"\w+", after))
    matcher = SequenceMatcher(None, re.findall(r"\w+", before), [word[0] for word in words], False)
    spans = []
    for operation, _, _, first, stop in matcher.get_opcodes():
        if operation == "delete":
            first, stop = max(first - 1, 0), min(stop + 1, len(words))
        if operation != "equal":
            spans.append((words[first].start(), words[stop - 1].end()))
    return spans or [(0, len(after))]
