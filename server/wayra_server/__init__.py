"""Serving the core to many callers. Use it through `wayra serve`; no name in it is public."""
