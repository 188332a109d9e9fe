"""Choosing rows from a scored corpus: `wayra filter`, `wayra report` and `wayra evaluate`.

The three commands start in `filtering.py`, `report.py` and `evaluation.py`. They read scores that
are already in the rows, through `scores.py`, so none of them needs a model or a server.
"""
