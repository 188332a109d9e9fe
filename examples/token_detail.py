"""Rank endings of a sentence, and find a text's most surprising token."""

from wayra import WayraClient

context, endings = "She poured the coffee into a", [" cup.", " mountain.", " Tuesday."]
text = "The train left the station and stopped at the next banana."

with WayraClient() as client:
    scores = client.score(endings, contexts=context)
    tokens = client.score(text, tokens=True).tokens or []

ranked = sorted(zip(scores, endings, strict=True), key=lambda pair: -(pair[0].log_likelihood or 0))
print(f"most likely:{ranked[0][1]}")
surprise = min(tokens, key=lambda token: token.log_probability)
print(f"most surprising:{text[slice(*surprise.span)]}")
