"""Signals that this process receives, and telling a key at the terminal from the same signal sent by a process."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio


def _named(*names: str) -> tuple[signal.Signals, ...]:
    """Windows lacks some, and must be able to import this."""
    return tuple(getattr(signal, name) for name in names if hasattr(signal, name))


KEYS = _named("SIGINT", "SIGQUIT")
REQUESTS_TO_END = _named("SIGTERM", "SIGINT", "SIGHUP")
STOPPING = (*REQUESTS_TO_END, *_named("SIGQUIT", "SIGBREAK"))
_SI_KERNEL = 0x80


def heeded(*numbers: signal.Signals) -> list[signal.Signals]:
    """Without those that we were started to ignore, as under nohup."""
    return [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]


def exit_when_stopped() -> None:
    """As a container's first process, we would ignore any signal that has no handler."""
    for number in heeded(*STOPPING):
        signal.signal(number, lambda number, _: sys.exit(128 + number))


def when_stopped(handle: Callable[[], object]) -> None:
    """Unlike an event loop's handlers, this works on Windows too."""
    for number in heeded(*STOPPING):
        signal.signal(number, lambda *_: handle())


def interrupt_on_request_to_end() -> None:
    """Being terminated, or losing the terminal, raises `KeyboardInterrupt` as Ctrl-C does."""
    for number in heeded(*REQUESTS_TO_END):
        signal.signal(number, signal.default_int_handler)


def interrupt_on_termination() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def disregard_requests_to_end() -> None:
    for number in heeded(*REQUESTS_TO_END):
        signal.signal(number, lambda *_: None)


def on_request_to_end(loop: "asyncio.AbstractEventLoop", handle: Callable[[], object]) -> None:
    for number in REQUESTS_TO_END:
        loop.add_signal_handler(number, handle)


def leave_to_other_threads() -> None:
    """For a background thread, so that it takes no signal that `hold_back` means to keep pending."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK, KEYS)


def hold_back(numbers: Collection[int]) -> Callable[[], None]:
    """Keep those signals pending for `with_origin`. A child must call the result before it runs its program."""

    def undo() -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)

    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    return undo


@contextlib.contextmanager
def with_origin(numbers: Collection[int], handle: Callable[[int, bool], object]) -> Iterator[None]:
    """Inside the block, call `handle(number, typed)` in place of the handlers of signals that were held back.

    For a process with no other thread. Start no program inside: it would inherit the signals blocked.
    """
    if sys.platform == "darwin":  # no sigwaitinfo, so a guess
        for number in numbers:
            signal.signal(number, lambda number, _: handle(number, _in_foreground()))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
        yield
        return

    def listen() -> None:
        while True:
            info = signal.sigwaitinfo(numbers)
            handle(info.si_signo, info.si_code == _SI_KERNEL)

    threading.Thread(target=listen, daemon=True).start()
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)


def _in_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", 0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
