"""The training of Wayra's own models.

The modules here are `wayra distill`, which starts at `run.py`. It trains a *student*, a small model
that reads words, to predict the perplexity that a language model (the *teacher*) gives a text, a
field of the corpus's rows, or how like a domain a text is. The package `checker` is `wayra
train-checker`, which trains a model to find the words of an answer that its sources do not support.
"""
