"""Files: `sources` finds them, `readers` cuts them into `rows`, and `job` writes `outputs`."""
