"""Getting items to a server and answers back: channels, batches, routes and retries."""
