"""Cuts text into sentences and words, which NLI and grounding both need.

`sentences` finds where sentences end, and `words` finds those that use a hypothesis's words.
"""
