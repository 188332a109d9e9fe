"""Sort texts into classes that the model was never trained on.

WAYRA_URL=localhost:8001 python examples/zero_shot.py
"""

from wayra import WayraClient

texts = ["The striker scored twice in the final.", "Simmer the beans with garlic for an hour."]
labels = ["cooking", "politics", "sport"]

with WayraClient() as client:
    results = client.zero_shot(texts, labels)  # a dict from label to score, for each text

for text, scores in zip(texts, results, strict=True):
    best_label = max(scores, key=scores.get)
    print(f"{best_label}: {text}")
