"""Terminal output. Markup is off, so that users' text stays text."""

from rich.console import Console

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def warn(message: str) -> None:
    err.print(f"warning: {message}", style="yellow")
