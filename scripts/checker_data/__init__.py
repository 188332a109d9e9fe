"""Reads the public data that `train_shipped_checker.py` trains on."""
