"""From scores to a choice of rows: filters and the report."""
