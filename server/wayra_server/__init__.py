"""The server side of Wayra. Use it through the `wayra` command; no name in it is public."""
