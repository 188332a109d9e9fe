"""Converts the spans of a grounding result from code points to UTF-16 units.

Python indexes a string by code points, and JavaScript by UTF-16 units, of which a character
beyond U+FFFF, such as most emoji, takes two. A caller asks for such spans with the option `utf16`.
"""

import numpy as np

from wayra.protocol.grounding import Grounding
from wayra.protocol.schema import Span


class _SpanConverter:
    """Converts spans that lie in one text."""

    def __init__(self, text: str) -> None:
        code_points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
        self._wide_positions = np.flatnonzero(code_points > 0xFFFF)

    def __call__(self, span: Span) -> Span:
        wide_before_start, wide_before_end = self._wide_positions.searchsorted(span).tolist()
        return span[0] + wide_before_start, span[1] + wide_before_end


def convert_spans_to_utf16(result: Grounding, answer: str, source_texts: dict[int, str]) -> None:
    """Convert the spans of the claims and of their evidence, in place."""
    in_answer = _SpanConverter(answer)
    in_source: dict[int, _SpanConverter] = {}
    for claim in result.claims:
        if claim.span is not None:
            claim.span = in_answer(claim.span)
        claim.unsupported_spans = list(map(in_answer, claim.unsupported_spans))
        for evidence in (claim.evidence, claim.conflict, *claim.more_evidence):
            if evidence is None:
                continue
            if evidence.source not in in_source:
                in_source[evidence.source] = _SpanConverter(source_texts[evidence.source])
            evidence.span = in_source[evidence.source](evidence.span)
