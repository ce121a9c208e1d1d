"""The terminal, and how the command line ends. Markup is off, so that users' text stays text."""

import _thread
import errno
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

from rich.console import Console

OK, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130

_stopping = threading.Event()


def stop_once() -> None:
    """Interrupt the command as Ctrl-C does, unless that has happened for a like cause."""
    if not _stopping.is_set():
        _stopping.set()
        _thread.interrupt_main()


class _Output:
    """A standard stream whose closing, as by `| head` or a lost terminal, stops the command."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute == "rich_proxied_file":  # or rich would go round this wrapper
            raise AttributeError(attribute)
        return getattr(getattr(sys, self._name), attribute)

    def flush(self) -> None:
        pass  # `write` has

    def write(self, text: str) -> None:
        stream = getattr(sys, self._name)
        stream = getattr(stream, "rich_proxied_file", stream)  # while a progress bar is shown
        try:
            stream.write(text)
            stream.flush()
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            stop_once()


class _Terminal(Console):
    """One of the two standard streams."""

    def __init__(self, stream: str) -> None:
        plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
        self._output = _Output(stream)
        super().__init__(file=cast("IO[str]", self._output), soft_wrap=True, **plain)

    def write(self, text: str) -> None:
        """Write text as it is, with the carriage returns that `print` would drop."""
        self._output.write(text)


out, err = _Terminal("stdout"), _Terminal("stderr")


class _Printer(logging.Handler):
    """Prints a log record in the style of its level."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            err.print(f"error: {record.getMessage()}", style="red")
        elif record.levelno >= logging.WARNING:
            err.print(f"warning: {record.getMessage()}", style="yellow")
        else:
            out.print(record.getMessage())


@contextmanager
def printing_logs() -> Iterator[None]:
    """Print what the service and the models log. They print nothing themselves."""
    loggers = [logging.getLogger(name) for name in ("replicate", "trainables")]
    before = [(logger.level, logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.handlers, logger.propagate = [_Printer()], False
    try:
        yield
    finally:
        for logger, (level, handlers, propagate) in zip(loggers, before, strict=True):
            logger.setLevel(level)
            logger.handlers, logger.propagate = handlers, propagate
