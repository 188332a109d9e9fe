"""Running a job: moving rows from the inputs, through a transform, into the outputs.

Start at `job.run`. This package builds on `corpus.read` and `corpus.write`, and neither of those
imports it.
"""
