"""Finding the inputs that a user names, and reading each of them as batches of rows.

Start at `sources.find`, which lists the inputs, and `readers.read`, which yields an input's rows
as `rows.Rows`. The other modules each handle one file format or one step of those two. Nothing
here imports from `corpus.write` or `corpus.run`.
"""
