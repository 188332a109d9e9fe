"""Keeping a web page's main text, by removing the lines of its menus, teasers and footers.

Start reading in `pages.py`. `lines.py` describes each line by itself, `context.py` describes its
surroundings, and `model.py` judges it by both. `step.py` cleans the rows of a job.
docs/cleaning.md has the method and its accuracy.
"""
