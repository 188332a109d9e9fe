"""Find the claims of an answer that its sources do not support."""

from wayra import WayraClient

sources = [
    {"id": "history", "text": "The library opened in 1952. It is closed on Sundays."},
    {"id": "news", "text": "A reading room for children was added to the library in 2010."},
]
answer = "Sure! The library has a room for children. It is open every day."

with WayraClient() as client:
    result = client.grounding(answer, sources, "What does the library offer?")

for claim in (each for each in result.claims if each.checked):
    print("supported:" if claim.supported else "unsupported:", claim.text)
    for evidence in filter(None, [claim.evidence, *claim.more_evidence]):
        print(f"  {evidence.id}: {evidence.text}")
print("The answer is", "supported." if result.supported else "not supported.")
