"""The stages: the classes that run inside Triton's Python backend, each in a process of its own.

They are thin wrappers of the core's `Runner`. `tokenize`, `forward` and `reduce` make up a task's
ensemble. `sliced` takes large requests, `direct` takes small ones, and `info` describes the server.
`student` does all the work of a model from `wayra distill`.
"""
