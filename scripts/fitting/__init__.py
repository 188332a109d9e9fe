"""The parts of scripts/fit_cleaning.py."""
