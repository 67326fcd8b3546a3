"""Keeping a rank's helper processes alive through SIGTERM, which reaches them too.

The rank then saves, and the engine needs its helpers for that: one holds the queue of results,
and another writes asynchronous checkpoints.
"""

import os
import signal
import threading


def end_only_with_the_rank() -> None:
    """Call this in a helper, before it starts any thread."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=_watch, args=[os.getppid()], daemon=True).start()


def _watch(rank_pid: int) -> None:
    """To ignore every SIGTERM would hang the rank, which ends its helpers with one as it exits."""
    while os.getppid() == rank_pid:
        received = signal.sigtimedwait([signal.SIGTERM], 1)
        if received and received.si_pid == rank_pid:
            break
    os._exit(128 + signal.SIGTERM)
