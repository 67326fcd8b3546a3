"""What `sweep` and `accept` share, which each write a folder of short jobs."""

import contextlib
import math
import signal
import threading
from collections.abc import Iterator

_MINUTES_FOR_A_SLOW_START = 30
_SLOWER_THAN_EXPECTED = 3


def minutes_to_allow(expected_seconds: float) -> int:
    """Return a time limit that allows for a slow start, and for slower steps than expected."""
    return _MINUTES_FOR_A_SLOW_START + math.ceil(_SLOWER_THAN_EXPECTED * expected_seconds / 60)


@contextlib.contextmanager
def without_interruption() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the block has ended."""
    received: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():  # No other thread gets signals.
        for number in (signal.SIGINT, signal.SIGTERM):
            handlers[number] = signal.signal(number, lambda number, _: received.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
