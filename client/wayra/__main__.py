"""The entry point of the `wayra` command, and of `python -m wayra`."""

import gc
import signal
import sys
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or the process's own, and return its exit status.

    The garbage collector is kept away from the imported modules, because searching them as they
    load, and again at exit, takes a fifth of a short run.
    """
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
        # With `argv`, the caller lives on, and its garbage must still be collected. So must that of
        # PyTorch's kernel language, Triton, which otherwise prints a long list of leaks at exit.
        if argv is not None or "triton" in sys.modules:
            gc.unfreeze()
        else:
            gc.freeze()


if __name__ == "__main__":
    sys.exit(main())
