"""What the client and the server agree on: schemas, limits and errors."""
