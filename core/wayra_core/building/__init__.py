"""Building: turning a checkpoint into the files that an engine loads.

A `Recipe` says what the user asked for. It gives a `BuildJob` for each model, which `cache.py` runs
once, and keeps the result of.
"""
