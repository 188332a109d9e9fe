"""Cheap signals of a text, which need no server: its language, repetition and junk."""
