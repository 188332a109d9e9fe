"""The parts of scripts/benchmark.py. Start at `suite.py`, which runs the others in order."""
