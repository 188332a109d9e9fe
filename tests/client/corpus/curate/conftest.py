import random

import pytest

from shards import save


@pytest.fixture
def scored(wayra):
    """Write two shards to scored/, and return their rows in order.

    The perplexities are 1 to 100 in Spanish and 1,000 times that in Portuguese. One more is null.
    """
    rows = []
    for lang, scale in (("es", 1.0), ("pt", 1000.0)):
        for n in range(1, 101):
            text = f"{lang} text {n}"
            rows.append(
                {"text": text, "meta": {"lang": lang}, "perplexity": n * scale, "n_tokens": n}
            )
    rows.append({"text": "", "meta": {"lang": "es"}, "perplexity": None, "n_tokens": 0})
    random.Random(0).shuffle(rows)
    save("scored/a.jsonl", rows[:90])
    save("scored/b.parquet", rows[90:])
    return rows
