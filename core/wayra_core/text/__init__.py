"""Cutting text into sentences and words, which NLI and grounding both need."""
