"""Runs `tritonserver` for `wayra serve`, watches it, and starts it again when it fails.

- `supervisor.py` decides when to start, restart and stop the server.
- `process.py` is one run of the `tritonserver` process.
- `watchdog.py` tells a dead or hung server from a busy one.
- `heartbeat.py` lets each of the server's Python stages report its progress.
- `procfs.py` reads what Linux knows about a process.
- `janitor.py` cleans up after `wayra serve`, even if that is killed.
"""
