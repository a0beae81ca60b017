"""Reads printed `fleetmark run` and `fleetmark submit` commands, with the flags of the real command line."""

import functools
import itertools
import shlex

import typer

from fleetmark.orchestrator.cli.flag_builder import takes
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.options import RunOptions


def split(line):
    """List the commands that a line joins with semicolons."""
    words = shlex.shlex(line, posix=True, punctuation_chars=";")
    words.whitespace_split, words.commenters = True, ""
    groups = itertools.groupby(words, lambda word: word == ";")
    return [shlex.join(command) for is_separator, command in groups if not is_separator]


def options_of(command):
    """Return the RunOptions that one command stands for."""
    program, verb, *arguments = shlex.split(command)
    if program != "fleetmark" or verb not in ("run", "submit"):
        raise InputError(f"`{program} {verb}` measures nothing.")
    parser, parsed = _parser()
    parser.main(arguments, standalone_mode=False)
    return parsed.pop()


@functools.cache
def _parser():
    """Make a command that only appends its options to a list, and return both."""
    app, parsed = typer.Typer(add_completion=False), []

    @app.command()
    @takes(RunOptions)
    def run(options):
        parsed.append(options)

    return typer.main.get_command(app), parsed
