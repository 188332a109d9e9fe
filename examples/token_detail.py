"""Use a language model to choose a sentence's ending, and to find a text's most surprising token.

WAYRA_URL=localhost:8001 python examples/token_detail.py
"""

from wayra import WayraClient

context = "She poured the coffee into a"
endings = [" cup.", " mountain.", " Tuesday."]
text = "The train left the station and stopped at the next banana."

with WayraClient() as client:
    ending_scores = client.score(endings, contexts=context)  # the context is read, but not scored
    tokens = client.score(text, tokens=True).tokens

log_likelihoods = [score.log_likelihood for score in ending_scores]
best_index = log_likelihoods.index(max(log_likelihoods))
print(f"most likely:{endings[best_index]}")

least_likely_token = min(tokens, key=lambda token: token.log_probability)
start, end = least_likely_token.span  # in the characters of the text
print(f"most surprising:{text[start:end]}")
