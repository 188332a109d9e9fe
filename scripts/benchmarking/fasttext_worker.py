"""One of the fastText peer's processes, which has no use for the benchmark's other imports."""

from typing import Any

import fasttext

_model: Any = None


def load(path: str) -> None:
    global _model
    _model = fasttext.load_model(path)


def predict(texts: list[str]) -> list[Any]:
    return [_model.predict(text.replace("\n", " ")) for text in texts]
