"""Handle SIGINT and SIGTERM, which both end a command cleanly.

Python discards a KeyboardInterrupt that is raised in a destructor or a C callback, and the compiler
runs many of those. So the signal also sets a flag, which long operations poll.
"""

import signal
import sys
from collections.abc import Callable

_signal_received = False


def set_signal_handler(handler: Callable[[], object]) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # a background job ignores SIGINT
        signal.signal(signal_number, lambda *_: handler())


def install_interrupt_handler() -> None:
    global _signal_received
    _signal_received = False
    set_signal_handler(_raise_interrupt)


def was_interrupted() -> bool:
    return _signal_received


def raise_if_interrupted() -> None:
    """Raise KeyboardInterrupt if a signal was received and its exception was discarded."""
    if _signal_received:
        raise KeyboardInterrupt


def _raise_interrupt() -> None:
    global _signal_received
    _signal_received = True
    sys.unraisablehook = lambda _: None  # destructors of partly initialized objects raise errors
    raise KeyboardInterrupt
