"""The HTTP service, which lets a program in any language call the server with plain JSON.

`wayra serve` runs it as one or more *workers*. Each is a process that calls Triton over gRPC with
the public `AsyncWayraClient`. A request meets these files in turn:

- `worker.py` is the process, and `app.py` puts its application together.
- `gateway.py` checks the token and the size, times the request, and cancels it on a hang-up.
- `routes/` has Wayra's own routes and those of other products. `passthrough.py` has Triton's.
- `errors.py` gives each error its status and its body.

`service.py` and `metrics.py` run in `wayra serve` itself. They keep the workers alive, and serve
their metrics together with Triton's.
"""
