"""`wayra serve`: from the user's options to a running server."""
