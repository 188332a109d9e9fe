"""Wayra's own checkers for grounding: small adapters that make a token marker of a base encoder.

`format` describes a checker's folder, and `adapter` applies one to its base. The folder `shipped`
holds the default checker with its model card. `training.checker` makes new ones.

Grounding asks whether an answer is supported by its sources. A *token marker* answers by classing
each token of the answer as supported, unsupported, or claiming nothing. The adapters are LoRA.
"""
