"""Find the claims of an answer that its sources do not support.

    WAYRA_URL=localhost:8001 python examples/grounding.py

Wayra splits the answer into claims. This prints the verdict on each, with the passages of the
sources that decided it.
"""

from wayra import WayraClient

sources = [
    {"id": "history", "text": "The library opened in 1952. It is closed on Sundays."},
    {"id": "news", "text": "A reading room for children was added to the library in 2010."},
]
question = "What does the library offer?"
answer = "Happy to help! The library added a reading room for children. It is open every day."

with WayraClient() as client:
    result = client.grounding(answer, sources, question)

for claim in result.claims:
    if not claim.checked:  # such as "Happy to help!", which states no fact
        continue
    print("supported:" if claim.supported else "unsupported:", claim.text)
    for evidence in [claim.evidence, *claim.more_evidence]:
        if evidence is not None:
            print(f"  {evidence.id}: {evidence.text}")
print("The answer is", "supported." if result.supported else "not supported.")
