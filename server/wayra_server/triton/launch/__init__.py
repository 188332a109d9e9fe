"""`wayra serve`: everything between the user's options and a running server. See `serve.py`."""
