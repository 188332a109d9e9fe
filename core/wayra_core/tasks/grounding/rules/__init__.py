"""The phrase rules that decide which sentences are claims, and what an NLI model is asked."""
