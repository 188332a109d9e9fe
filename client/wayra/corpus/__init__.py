"""Private: the file jobs behind `wayra score`, `nli`, `filter` and `report`.

`sources` finds the inputs and `readers` cuts them into `rows`. `job` drives those through `scoring`
or `filtering` into `outputs`, each of which is a resumable `shard` or standard output.
"""
