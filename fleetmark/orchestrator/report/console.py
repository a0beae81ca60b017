"""The two streams: data on stdout, everything else on stderr. Users' text is never markup."""

import sys

from rich.console import Console
from rich.text import Text

PIPED_WIDTH = 160


def printable(text: object) -> str:
    """Control characters could move a terminal's cursor or forge a log line."""
    return "".join(char if char.isprintable() else " " for char in str(text))


def text(*lines: object, style: str = "") -> Text:
    return Text("\n".join(map(printable, lines)), style=style)


def stdout() -> Console:
    return Console(width=None if sys.stdout.isatty() else PIPED_WIDTH, highlight=False)


stderr = Console(stderr=True, highlight=False, soft_wrap=True)


def say(message: str, style: str = "") -> None:
    stderr.print(text(message, style=style))


def warn(message: str) -> None:
    say(f"Warning: {message}", "yellow")
