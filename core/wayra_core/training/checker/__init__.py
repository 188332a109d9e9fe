"""Training a checker, which marks the words of an answer that its sources do not support.

- `examples` says what one labelled answer is.
- `rows` reads a team's answers and documents, `constructing` makes answers from documents, and
  `written` loads the model-written examples and phrases that come with Wayra. `errors` and
  `dressing` give constructed answers their mistakes and their style. `splitting` holds some out.
- `network` holds the model with its tokenizer, `fitting` trains it, and `measuring` measures it and
  sets its threshold. `deberta` makes the usual base quicker to train.
- `run` is the whole of `wayra train-checker`.
"""
