"""Sort texts into classes that the model was never trained on."""

from wayra import WayraClient

texts = ["The striker scored twice in the final.", "Simmer the beans with garlic for an hour."]

with WayraClient() as client:
    results = client.zero_shot(texts, ["cooking", "politics", "sport"])

for text, scores in zip(texts, results, strict=True):
    print(f"{next(iter(scores))}: {text}")
