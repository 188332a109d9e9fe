"""Find the claims of an answer that its sources do not support."""

from wayra import WayraClient

sources = [
    "The library opened in 1952. It holds about 40,000 books, and is closed on Sundays.",
    "A reading room for children was added to the library in 2010.",
]
answer = "The library has a room for children. It is open every day."

with WayraClient() as client:
    result = client.grounding(answer, sources)

for claim in result.claims:
    print("supported:" if claim.score > 0.5 else "unsupported:", claim.text)
    for evidence in filter(None, [claim.evidence, *claim.more_evidence]):
        print(f"  source {evidence.source}: {evidence.text}")
