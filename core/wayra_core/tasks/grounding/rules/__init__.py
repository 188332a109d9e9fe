"""The phrase rules of grounding, for English, Spanish and Portuguese.

- `asides` finds the parts of an answer that claim nothing, such as greetings and refusals.
- `lead_ins` decides which of the lines above a claim a model must read with it.
- `subjects` supplies a sentence's missing subject, from the question or the sentence before.
- `addresses` finds links and e-mail addresses, so that invented ones can be flagged.
"""
