"""Ending a run early and in good order, on SIGTERM or at a time limit."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopped(BaseException):
    """The run was told to stop, and had nothing to publish."""


@contextmanager
def on_sigterm(action: Callable[[], None] | None) -> Iterator[None]:
    """Puts the earlier handler back afterwards, whoever has replaced it since."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.getsignal(signal.SIGTERM)
    if action:
        signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)


@contextmanager
def interrupts_kept() -> Iterator[None]:
    """Ctrl-C leaves this as `KeyboardInterrupt`, wherever it lands.

    In an import, libraries turn it into an error of their own. In a finaliser, Python prints and drops it.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed, report = threading.Event(), sys.unraisablehook

    def interrupt(*_: object) -> None:
        pressed.set()
        raise KeyboardInterrupt

    def raise_again(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
        else:
            report(dropped)

    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = raise_again
    try:
        yield
    except BaseException as error:
        if pressed.is_set():
            raise KeyboardInterrupt from error
        raise
    finally:
        sys.unraisablehook = report
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def sigterm_held() -> Iterator[None]:
    """Processes that start within this never get SIGTERM, so they outlast a job's and let it publish."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        with on_sigterm(None):
            yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Stop:
    def __init__(self, time_limit: float | None = None) -> None:
        self._deadline = time_limit and time.monotonic() + time_limit
        self._asked = False

    def ask(self) -> None:
        self._asked = True

    @property
    def reason(self) -> str | None:
        """Why the run should stop now, if it should."""
        if self._asked:
            return "SIGTERM"
        return "its time limit" if self._deadline and time.monotonic() > self._deadline else None
