"""How a call reaches the scoring core: over gRPC to a Triton server, or within this process.

The clients know only the interface in `base.py`. `batching.py` cuts a call's items into batches for
both transports. `in_process.py` runs those batches here. The other modules are the gRPC transport:
`remote.py` does its I/O, `session.py` says what to send, and `retry.py` says when to send it again.
"""
