"""Removing what a text owes to its layout and its encoding, before its signals are computed.

PDF extractors leave margins of spaces, web pages have no-break spaces and soft hyphens, and macOS
writes an accent as a character of its own. None of that changes what a reader sees as the words, so
none of it may change a signal. The row's own text is left as it is.
"""

import re
import unicodedata

from wayra.corpus.signals import kernels

_SOFT_HYPHEN_AT_LINE_END = re.compile(r"\xad[ \t]*+[\r\n]\s*+")
_HYPHEN_AT_LINE_END = re.compile(r"-(?<=[^\W\d_]-)[ \t]*+[\r\n]\s*+(?=[^\W\d_])")
_ASCII = bytes(range(128))
_MAY_BE_INVISIBLE = re.compile(
    "[\xad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]"
)
"""Soft hyphens, zero-width characters, marks of direction, and selectors of a glyph's variant."""
_INVISIBLE = re.compile(_MAY_BE_INVISIBLE.pattern + "(?<![\u0600-\u0dff][\u200c\u200d])")
"""The two joiners are part of the spelling in Arabic and Indic scripts, where they stay."""
_STYLED_LETTER = re.compile("[\ufb00-\ufb06\uff21-\uff3a\uff41-\uff5a\U0001d400-\U0001d6a3]")
"""Latin ligatures, and the full-width, bold and italic forms of Latin letters."""
_PIECE = re.compile(r".{1,500}(?= |$)|.{1,500}(?=\w)|.{1,500}")
"""Matches up to 500 characters, and does not end before an accent if it can help it."""


def normalize(text: str) -> str:
    """Return a text's words in their plain, composed form (NFC), with one space between them."""
    collapsed, is_plain = kernels.collapse_layout(text)
    if is_plain:
        return collapsed

    # Searching a whole text is slow, and its few characters beyond ASCII tell if that is needed.
    beyond_ascii = text.encode(errors="replace").translate(None, _ASCII).decode()
    if _MAY_BE_INVISIBLE.search(beyond_ascii):
        text = _SOFT_HYPHEN_AT_LINE_END.sub("", text)
        text = _INVISIBLE.sub("", text)
    text, _ = kernels.collapse_layout(_HYPHEN_AT_LINE_END.sub("", text))
    if _STYLED_LETTER.search(beyond_ascii):
        text = _STYLED_LETTER.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    if unicodedata.is_normalized("NFC", text):
        return text
    # Python takes quadratic time to sort a long run of accents, so it is given short pieces.
    return "".join(unicodedata.normalize("NFC", piece) for piece in _PIECE.findall(text))
