"""The steps that every task shares on the way from a request to a model's inputs.

- `task` is the contract between a task and the runner that executes it.
- `request` reads and validates a caller's tensors.
- `tokens` tokenizes texts. `long_text` keeps the memory for a very long one bounded, and
  `word_lookup` is a faster way to the same ids for tokenizers like GPT-2's.
- `template` puts special tokens, such as `[CLS]` and `[SEP]`, around the texts.
- `packing` lays sequences into the `[rows, width]` tensors that a model takes.
- `forward` runs those tensors through an engine.
- `labels` settles the names of a classifier's classes.
- `probes` has the texts with which a built model checks itself.
"""
