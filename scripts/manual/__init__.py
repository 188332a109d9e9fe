"""The code behind the manual: its two generated pages, and the hook that MkDocs runs."""
