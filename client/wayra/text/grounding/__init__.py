"""The part of grounding that needs no model. The server uses it, and so may the client."""
