"""Reading numbers and truth values from text, as spreadsheets and people write them.

CSV has only text, and JSON that was made from CSV has too. Conditions, groups, labels and
`wayra distill` all read such text through this module, so that they agree on what it means.
"""

import re
import unicodedata
from decimal import Decimal

_TRUTH_WORDS = {
    **dict.fromkeys(("true", "yes", "verdadero", "verdadeiro", "cierto", "sí", "si", "sim"), True),
    **dict.fromkeys(("false", "no", "falso", "não", "nao"), False),
}
_TRUTH_SIGNS = {
    **dict.fromkeys(("t", "y", "v", "s", "1", "1.0", "1,0", "1.00", "1,00"), True),
    **dict.fromkeys(("f", "n", "0", "0.0", "0,0", "0.00", "0,00"), False),
}
_TRUTHS = _TRUTH_WORDS | _TRUTH_SIGNS

_INTEGER = re.compile(r"[+-]?[0-9]{1,39}")
"""The largest 128-bit hash has 39 digits."""
_FLOAT = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.I)
_PLAIN_NUMBER = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
"""A leading zero or a plus sign marks a code, such as a postal code or a telephone number."""


def parse_truth(text: str) -> bool | None:
    """Read true or false in English, Spanish or Portuguese, or as its initial, or as 1 or 0.

    The result is None for any other text.
    """
    return _TRUTHS.get(_fold(text))


def parse_truth_word(text: str) -> bool | None:
    """Read only a whole word such as "VERDADERO", for a text that may well be something else."""
    return _TRUTH_WORDS.get(_fold(text))


def parse_number(text: str) -> int | float | None:
    """Read a number, which is exact if it is written as an integer. Other text gives None."""
    text = text.strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return None


def respell_number(text: str) -> str:
    """Give all spellings of a number one form: "2020.0" and "2.02e3" both become "2020".

    Any other text is returned as it is, and so is a code such as "007".
    """
    if not _PLAIN_NUMBER.fullmatch(text):
        return text
    digits = format(Decimal(text), "f")
    if "." in digits:
        digits = digits.rstrip("0").removesuffix(".")
    return "0" if digits == "-0" else digits


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().lower()
