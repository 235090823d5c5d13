import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from mixkern.support.signals import interrupt_on_sigterm


def test_only_first_sigterm_interrupts_and_default_is_restored():
    with interrupt_on_sigterm(), interrupt_on_sigterm():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_application_handler_is_kept():
    received = []
    previous_handler = signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
    try:
        with interrupt_on_sigterm():
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert received == [signal.SIGTERM]


def test_other_thread_installs_no_handler():
    def get_handler():
        with interrupt_on_sigterm():
            return signal.getsignal(signal.SIGTERM)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(get_handler).result() == signal.SIG_DFL
