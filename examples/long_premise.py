"""Check a hypothesis against a source that is longer than the NLI model can read at once.

    WAYRA_URL=localhost:8001 python examples/long_premise.py

Wayra reads the source in parts, and says which part gave the verdict. This source disagrees with
itself, so the result also has a `conflict`: another part that says the opposite.
"""

from wayra import WayraClient

filler = (
    "The ferry leaves at dawn. Engineers are building a new bridge. It seldom snows here. " * 15
)
source = f"{filler}The museum is open on Mondays. {filler}The museum is closed on Mondays."
hypothesis = "The museum is open on Mondays."

with WayraClient() as client:
    result = client.nli((source, hypothesis))

start, end = result.span  # in the characters of the source
print(result.label, "because:", source[start:end])
if result.conflict:
    start, end = result.conflict.span
    print("but also:", source[start:end])
