"""The two streams: data on stdout, everything else on stderr. Users' text is never markup."""

import contextlib
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from fleetmark.orchestrator.model.errors import FleetmarkError, Interrupted

# A pipe or a job log has no width of its own.
PIPED_WIDTH = 160
# What stays on one line, so that it can be read and copied. Lines break only at spaces.
UNBREAKABLE = re.compile(
    r"""(?:^|(?<=:\ ))fleetmark\ [a-z].*       # a command, after a colon or by itself, to the line's end
      | \d\ (?:[nµm]?s|°C|MHz|W|\w+/s)\b       # a figure with its unit
      | `[^`]*`
      | ^[^\w\s]\                              # a bullet or a mark with its first word
      | \ +$                                   # the padding that aligns a figure
    """,
    re.VERBOSE,
)
# Stands for a space at which no line may break. Rich breaks at U+00A0, and `printable` removes this one.
GLUE = "\ue000"

stderr = Console(stderr=True, highlight=False, soft_wrap=True)


def stdout() -> Console:
    """Return a console on stdout, as wide as COLUMNS or its terminal. It never breaks a line by itself."""
    is_sized = sys.stdout.isatty() or "COLUMNS" in os.environ
    width = shutil.get_terminal_size().columns if is_sized else PIPED_WIDTH
    return Console(width=width, highlight=False, soft_wrap=True)


def glued(line: str) -> str:
    """Return a printable line with GLUE for each space at which it must not break."""
    return UNBREAKABLE.sub(lambda piece: piece[0].replace(" ", GLUE), printable(line))


def wrap(line: str, width: int, indent: str = "") -> list[str]:
    """Break a line at its spaces, but never inside an id, a path or a command, however long that is.

    Each line after the first starts with `indent`, and with the spaces that the first starts with.
    """
    words = line.lstrip()
    margin = line[: len(line) - len(words)]
    lines = textwrap.wrap(
        glued(words),
        width,
        initial_indent=margin,
        subsequent_indent=margin + indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace(GLUE, " ") for line in lines]


def print_sentence(out: Console, sentence: str, style: str = "", indent: str = "") -> None:
    """Print a sentence, wrapped on a terminal or if COLUMNS is set. In a log it stays one line, for grep."""
    line = printable(sentence)
    is_sized = out.is_terminal or "COLUMNS" in os.environ
    out.print(text(*(wrap(line, out.width, indent) if is_sized else [line]), style=style))


def printable(text: object) -> str:
    """Replace control characters with spaces. They could move a terminal's cursor or forge a log line."""
    line = str(text)
    return line if line.isprintable() else "".join(char if char.isprintable() else " " for char in line)


def text(*lines: object, style: str = "") -> Text:
    """Join lines into text that rich shows as it is."""
    return Text("\n".join(map(printable, lines)), style=style)


def say(message: str, style: str = "") -> None:
    """Print a message on stderr."""
    print_sentence(stderr, message, style, indent="  ")


def warn(message: str) -> None:
    """Print a warning on stderr."""
    say(f"Warning: {message}", "yellow")


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    """Turn an expected failure into its message and its exit code."""
    try:
        yield
    except (FleetmarkError, Interrupted) as error:
        say(f"Error: {error}" if isinstance(error, FleetmarkError) else str(error), "red")
        sys.exit(error.exit_code)
