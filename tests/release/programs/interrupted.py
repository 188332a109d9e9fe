"""Release 1's `wayra`, killed between writing a shard's second run of rows and recording it."""

import os
import signal

from wayra.cli import main

if __name__ == "__main__":
    from wayra.corpus import shard  # private to release 1, the only one that runs this

    save = shard.Shard._save

    def save_or_die(self):
        if self._path("record").exists() and not self.complete:
            os.kill(os.getpid(), signal.SIGKILL)
        save(self)

    shard._CHECKPOINT_SECONDS, shard.Shard._save = 0, save_or_die
    raise SystemExit(main())
