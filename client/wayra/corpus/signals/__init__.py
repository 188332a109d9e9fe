"""Cheap signals of a text's quality, which need no server: its language, repetition and junk.

`columns.py` adds them to the rows of a job. docs/signals.md defines each one.
"""
