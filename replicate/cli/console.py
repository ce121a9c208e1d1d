"""The terminal, and how the command line ends. Markup is off, so that users' text stays text."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

OK, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


class _Printer(logging.Handler):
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
