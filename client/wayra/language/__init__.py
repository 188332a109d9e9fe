"""Identifying the language of a text, for the signals and for students."""
