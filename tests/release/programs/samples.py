"""Results and errors of every class. As a program, it pickles each to a file in a folder."""

import pickle
import sys
from pathlib import Path

import wayra


def results():
    token, conflict = wayra.Token((0, 2), -1.5), wayra.Conflict((4, 9), 0.875)
    evidence = wayra.Evidence(1, (0, 4), "Abrió")
    claim = wayra.Claim("It *is*.", (0, 8), "It is.", 0.75, evidence, None, [evidence])
    model = wayra.ModelInfo("a/b", "main", "0a" * 8, "bert", False, 512, ["entailment"], 4096)
    limits = wayra.Limits(1, 2, 3, 4, 5)
    return [
        token,
        wayra.Score(4.5, -1.5, 1, 1.25, False, [token]),
        conflict,
        wayra.Entailment("entailment", 0.625, 0.25, 0.125, (0, 3), conflict),
        evidence,
        claim,
        wayra.Grounding(0.75, [claim]),
        model,
        limits,
        wayra.ServerInfo("0.1.0", "cpu", "float32", {"nli": model}, limits),
    ]


def error(name):
    return wayra.InputError("why", 3) if name == "InputError" else getattr(wayra, name)("why")


if __name__ == "__main__":
    samples = {type(each).__name__: each for each in results()}
    for name in wayra.__all__:
        if not name.endswith("Client"):
            sample = error(name) if name.endswith("Error") else samples[name]
            Path(sys.argv[1], name).write_bytes(pickle.dumps(sample))
