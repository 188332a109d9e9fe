"""The `wayra` command as a process of its own."""

import gc
import signal
import sys
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Collecting among the modules, as they load and at exit, is a fifth of a short run."""
    gc.disable()
    try:
        from wayra import cli

        gc.freeze()
        gc.enable()
        return cli.main(argv)
    except KeyboardInterrupt:  # while the modules load
        return 128 + signal.SIGINT
    finally:
        gc.enable()
        if argv is None:
            gc.freeze()
        else:  # the caller lives on, and its garbage must still be collected
            gc.unfreeze()


if __name__ == "__main__":
    sys.exit(main())
