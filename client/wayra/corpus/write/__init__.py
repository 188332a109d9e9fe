"""Writing rows to output files that survive an interruption and can be resumed."""
