"""Evaluating `--where`, a SQL condition on a row, such as "junk < 0.5 and lang = 'es'".

Start reading in `where.py`. `expression.py` uses the same SQL to compute the score of `--field`.

The rule of this package is that a row's result depends on that row and its place alone. It is then
the same in each pass over the corpus and after a resume, however the rows fall into batches.

DuckDB parses and evaluates the condition in a second process, so that its memory can be limited
and it can be stopped at any time. `process.py` starts that process, and `worker.py` is its program,
which uses `planning.py` and `sql_tree.py`. That process does not know which option its SQL came
from, so the message of its `InputError` is the words that follow the option's name.
"""
