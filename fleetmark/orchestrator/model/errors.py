"""Expected failures. Each carries its exit code and is shown without a traceback."""

import difflib
import signal
from collections.abc import Iterable

MIN_SIMILARITY = 0.4  # below difflib's 0.6, as names are short and a poor guess costs little


class FleetmarkError(Exception):
    """An expected failure. Its text names the cause and the next step."""

    exit_code = 1


class InputError(FleetmarkError):
    """A mistake in an option or a file that the user gave."""

    exit_code = 2


class ClusterError(FleetmarkError):
    """A cluster that can't be reached, or can't run the sweep."""

    exit_code = 3


class StorageError(FleetmarkError):
    """A run folder that can't be reached or written."""

    exit_code = 3


class Interrupted(BaseException):
    """A signal ended the command. It is not an `Exception`, so that nothing swallows it on its way out."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Interrupted by {signal.Signals(number).name}.")
        self.exit_code = 128 + number  # as a shell reports it


def suggest(word: str, valid: Iterable[str]) -> str:
    """Write the sentences that follow "unknown name": the nearest valid name, then all of them."""
    names = sorted(valid)
    if not names:
        return "There are none."
    lowered = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(word.lower(), lowered, n=1, cutoff=MIN_SIMILARITY)
    guess = f"Did you mean '{lowered[nearest[0]]}'? " if nearest else ""
    return f"{guess}Valid: {', '.join(names)}."
