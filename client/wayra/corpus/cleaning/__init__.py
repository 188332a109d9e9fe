"""Keeping a web page's main text, by removing the lines of its menus, teasers and footers.

Start reading in `pages.py`. `lines.py` describes each line by itself, `context.py` describes its
surroundings, and `model.py` gives its probability of being main text. `choosing.py` has the rules
that turn those probabilities into the lines that stay, and that spare a text with no menus.
`step.py` cleans the rows of a job. docs/cleaning.md has the method and its accuracy.
"""
