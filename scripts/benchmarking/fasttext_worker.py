"""What runs in each worker process when `students.py` times a fastText classifier.

It is a module of its own so that the workers don't import PyTorch with the rest of the benchmark.
"""

from typing import Any

import fasttext

_model: Any = None


def load(path: str) -> None:
    """Load this process's copy of the classifier. The pool calls this once in each worker."""
    global _model
    _model = fasttext.load_model(path)


def predict(texts: list[str]) -> list[Any]:
    """Classify each text. Line breaks are replaced, because fastText takes only one line."""
    return [_model.predict(text.replace("\n", " ")) for text in texts]
