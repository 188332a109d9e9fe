"""The public calls of `wayra.corpus`. Each is a thin layer over the code that a command runs."""
