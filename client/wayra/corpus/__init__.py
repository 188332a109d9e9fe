"""The file jobs behind the commands."""
