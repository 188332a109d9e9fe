"""How much one HTTP request may hold. docs/reference/limits.md lists these for users."""

from wayra_core.limits import REQUEST_BYTES, REQUEST_TEXTS

BODY_BYTES = 2 * REQUEST_BYTES
"""This leaves the texts of Triton's largest request room for JSON's escapes."""
BODY_SECONDS = 300
"""The time that a caller has to send its body."""
BYTES_IN_FLIGHT = 4 * BODY_BYTES
"""The size of all the bodies that one worker holds at once. Past it, requests get a 429."""

ITEMS = REQUEST_TEXTS
"""The most texts, pairs, documents or answers in a request."""
TOKEN_DETAIL_CHARACTERS = 2**22
"""The most text for which every token is described, since that answer is far larger than it."""

LABELS = 1000
"""The most candidate labels in a zero-shot request, which classifies by the caller's labels."""
LABEL_CHARACTERS = 1000
"""The greatest length of one such label."""
TEMPLATE_CHARACTERS = 500
"""The greatest length of the template that makes each label into a sentence."""
ZERO_SHOT_PAIRS = 2**18
"""The most that the number of texts, times the number of labels, may be."""
