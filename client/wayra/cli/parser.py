"""An argument parser that refuses a repeated option, where argparse would keep only the last."""

import argparse
from typing import Any

_SEEN = "options_seen"
"""The attribute of the parsed arguments that holds the options which have been given so far."""


class Parser(argparse.ArgumentParser):
    """The parser of the `wayra` command. Its subcommands' parsers are of this class too."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _StoreOnce)  # None stands for the default action.


class _StoreOnce(argparse.Action):
    """Stores an option's one value."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        seen = vars(namespace).setdefault(_SEEN, set())
        if self.dest in seen:
            raise argparse.ArgumentError(self, "was given twice, but takes only one value")
        seen.add(self.dest)
        setattr(namespace, self.dest, values)
