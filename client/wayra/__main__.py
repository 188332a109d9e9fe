"""The `wayra` command as a process of its own."""

import gc
import sys


def main() -> int:
    """Collecting among the modules, as they load and at exit, is a fifth of a short run."""
    gc.disable()
    from wayra import cli

    gc.freeze()
    gc.enable()
    try:
        return cli.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    sys.exit(main())
