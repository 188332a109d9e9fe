"""Starting a job's worker processes so that they end with the job, and without a traceback.

Ctrl-C in a terminal goes to every process of the job. Only the job's own process acts on it, by
killing the workers. If that process is itself killed, each worker notices and exits.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker

CRASH_MESSAGE = "a process of this job was killed or crashed; the same command carries on"


@contextmanager
def ctrl_c_deferred() -> Iterator[None]:
    """Keep Ctrl-C from this block, and from the workers that it starts.

    The block must also arrange for those workers to be killed, since a Ctrl-C that came meanwhile
    is raised as soon as it ends.
    """
    with _handler_deferred(), _blocked_in_new_processes():
        yield


@contextmanager
def _handler_deferred() -> Iterator[None]:
    """Run the handler of Ctrl-C only after the block.

    Blocking the signal would not do. Any other thread, such as one of Arrow's, then receives it,
    and Python still runs the handler in the main thread.
    """
    usual_handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual_handler):
        yield
        return
    received: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _frame: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual_handler)
        if received:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def _blocked_in_new_processes() -> Iterator[None]:
    """Block Ctrl-C in this thread. A new process inherits that, which protects its imports."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Starting this clears the mask, and so must come first.
    usual_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual_mask)


def follow_parent() -> None:
    """Make this worker process exit when its parent does, even if the parent is killed.

    The worker also ignores Ctrl-C, which the parent handles for the whole job.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
