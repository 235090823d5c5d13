"""Handling SIGTERM, which batch schedulers send, in the same way as Ctrl-C."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def interrupt_on_sigterm() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on the first SIGTERM within this context, and restore the default action afterwards.

    Later signals are ignored, so that one sent to both a process and its group cannot abort the saving of results.
    A handler that the application has installed is left in place.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    is_interrupted = False

    def raise_interrupt(signal_number: int, frame: FrameType | None) -> None:
        nonlocal is_interrupted
        if not is_interrupted:
            is_interrupted = True
            raise KeyboardInterrupt

    try:
        signal.signal(signal.SIGTERM, raise_interrupt)
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
