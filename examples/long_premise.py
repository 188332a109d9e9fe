"""Check a hypothesis against a source that is longer than the model takes."""

from wayra import WayraClient

filler = (
    "The ferry leaves at dawn. Engineers are building a new bridge. It seldom snows here. " * 15
)
source = f"{filler}The museum is open on Mondays. {filler}The museum is closed on Mondays."

with WayraClient() as client:
    result = client.nli((source, "The museum is open on Mondays."))

print(result.label, "because:", source[slice(*result.span)])
if result.conflict:
    print("but also:", source[slice(*result.conflict.span)])
