"""Holds back Ctrl-C and SIGTERM, so that runs get time to save and no result is half recorded."""

import signal
import threading
import time
from typing import Self

SECONDS_OF_ONE_PRESS = 0.2  # a wrapper such as `uv run` may pass one Ctrl-C on a second time


class DeferredInterrupt:
    """Within the block, a signal only sets `has_come`, and KeyboardInterrupt follows at its end.

    A second Ctrl-C raises at once. A second SIGTERM does not, as `timeout` always sends two.
    """

    def __init__(self) -> None:
        self._first: float | None = None
        self._replaced: list[signal.Signals] = []

    @property
    def has_come(self) -> bool:
        return self._first is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is signal.default_int_handler:
                    self._replaced.append(number)
                    signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number in self._replaced:
            signal.signal(number, signal.default_int_handler)
        if self.has_come:  # also over an error, as the same signal may have ended Ray
            raise KeyboardInterrupt

    def _handle(self, number: int, _: object) -> None:
        if self._first is None:
            self._first = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first > SECONDS_OF_ONE_PRESS:
            raise KeyboardInterrupt
