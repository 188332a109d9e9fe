"""From a request to rows of tokens, and from their outputs back to results, for any task."""
