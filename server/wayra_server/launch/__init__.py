"""Starting Triton, and keeping it answering."""
