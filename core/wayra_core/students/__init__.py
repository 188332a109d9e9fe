"""The byte student: a small network that learns to give the scores of a larger model."""
