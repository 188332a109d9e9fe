"""Writing rows to output files that survive an interruption and can be resumed.

Start at `outputs.choose`, which gives each input an output, and `shard.Shard`, which writes one
file. This package imports from `corpus.read`, and never from `corpus.run`.
"""
