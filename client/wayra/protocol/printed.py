"""Reading a list or a dict that a CSV cell holds as text.

Besides JSON, such a cell may hold whatever `str()` gave when pandas or `datasets` saved the table:

    ['a', 'b']                                    a Python list
    ['a' 'b']                                     a numpy array, which has no commas
    {'parts': array(['a'], dtype=object)}         an array within something else

`ast.literal_eval` would join the second into the one string "ab", so the text is translated to JSON
here, token by token.
"""

import json
import re
from typing import Any

_PRINTED_START = re.compile(r"""\{\s*['"]|\[\s*(['"{\[]|array\(|np\.str_\()""")
_ESCAPE = r"""\\[\\'"nrtxuU]"""
_TOKEN = re.compile(
    rf"""\s*+(?:
        (?P<string>'(?:[^'\\\n]++|{_ESCAPE})*+'|"(?:[^"\\\n]++|{_ESCAPE})*+")
      | (?P<wrapper>array\(|np\.\w+\(|(?:,\s*+dtype=[^)]{{1,40}})?\))
      | (?P<word>None|True|False|np\.True_|np\.False_|nan|\.\.\.)
      | (?P<number>-?[0-9]++(?:\.[0-9]*+)?(?:e[-+]?[0-9]++)?)
      | (?P<punctuation>[][{{}}:,])
    )""",
    re.VERBOSE,
)
_JSON_WORDS = {"True": "true", "np.True_": "true", "False": "false", "np.False_": "false"}
"""Any other word becomes null. That includes the "..." of an array that numpy cut short, so that
such a list is refused for its missing item, and is not taken for a whole one."""


def parse(text: str) -> Any:
    """Return the list or the dict that a text spells, or None if it is any other text."""
    text = text.strip()
    if not (text.startswith(("[", "{")) and text.endswith(("]", "}"))):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if not _PRINTED_START.match(text):
            return None
    try:
        return json.loads(_to_json(text))
    except (ValueError, RecursionError):
        return None


def list_in(value: Any) -> Any:
    """Return the list that a cell's text spells. Any other value is returned as it is."""
    parsed = parse(value) if isinstance(value, str) else None
    return parsed if isinstance(parsed, list) else value


def _to_json(text: str) -> str:
    """Translate a printed value. Raise ValueError at anything that Python would not print."""
    pieces = []
    after_value = False
    position = 0
    while position < len(text):
        token = _TOKEN.match(text, position)
        if token is None:
            raise ValueError("not a printed value")
        position = token.end()
        if token["wrapper"]:
            continue
        piece = _token_to_json(token)
        if after_value and piece not in ("]", "}", ":", ","):
            pieces.append(",")
        pieces.append(piece)
        after_value = piece not in ("[", "{", ":", ",")
    return "".join(pieces)


def _token_to_json(token: re.Match[str]) -> str:
    if token["string"]:
        escaped = token["string"][1:-1].encode("latin-1", "backslashreplace")
        return json.dumps(escaped.decode("unicode_escape"))
    if token["word"]:
        return _JSON_WORDS.get(token["word"], "null")
    if token["number"]:
        return re.sub(r"\.(?![0-9])", ".0", token["number"])  # numpy prints 1.0 as "1."
    return token["punctuation"]
