"""Finding the inputs that a user names, and reading each of them as batches of rows."""
