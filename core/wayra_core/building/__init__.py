"""Building: turning a model's published files into those that an engine loads, such as a graph.

A `Recipe` (`recipe.py`) says what the user asked for, and gives a `BuildJob` (`job.py`) for each
model. `sources` finds the model's files. `cache.py` runs each job once, and keeps its result.
"""
