"""Holds Ctrl-C and SIGTERM back until a run has saved."""

import signal
import threading
from typing import Any, NoReturn

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    """The run has saved and stopped, because one of its workers got the signal `number`."""

    def __init__(self, number: int) -> None:
        self.number = number

    def deliver(self) -> NoReturn:
        """Ends the program as the signal would have."""
        signal.raise_signal(self.number)
        raise KeyboardInterrupt from None


class Interrupts:
    """Inside the context, the first signal only sets `received`. A second acts at once."""

    def __init__(self) -> None:
        self.received = 0
        self._handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Interrupts:
        if threading.current_thread() is threading.main_thread():
            own = {number: signal.getsignal(number) for number in SIGNALS}
            self._handlers = {n: x for n, x in own.items() if x not in (signal.SIG_IGN, None)}
        for number in self._handlers:
            signal.signal(number, self._note)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: object) -> None:
        self.received = number
        # Launchers often send SIGTERM twice, so only Ctrl-C is let through the second time.
        if signal.SIGINT in self._handlers:
            signal.signal(signal.SIGINT, self._handlers[signal.SIGINT])
