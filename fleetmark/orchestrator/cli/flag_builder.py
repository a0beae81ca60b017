"""Builds a command's flags from its record of options, so that each option is declared once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import MISSING, Field
from typing import Annotated, Any

import typer

from fleetmark.orchestrator.report.exporters import Format
from fleetmark.orchestrator.session.commands import arguments

Command = Callable[..., int]
FormatOption = Annotated[Format, typer.Option("--format", help="The output format.")]


def takes(record: type) -> Callable[[Command], Callable[..., None]]:
    """Give a command a flag for each option of a record, and pass it the record as its first argument.

    Typer reads the command's other parameters as usual. The command returns its exit code.
    """
    flags = [_parameter(field) for field in arguments.options_of(record)]

    def decorate(command: Command) -> Callable[..., None]:
        @functools.wraps(command)
        def with_flags(**values: Any) -> None:
            given = {flag.name: values.pop(flag.name) for flag in flags}
            if exit_code := command(arguments.fill(record, given), **values):
                raise typer.Exit(int(exit_code))

        _, *others = inspect.signature(command).parameters.values()
        parameters = [*flags, *(other.replace(kind=other.KEYWORD_ONLY) for other in others)]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_flags

    return decorate


def _parameter(field: Field[Any]) -> inspect.Parameter:
    """Describe an option as the parameter that typer turns into its flag."""
    hint: Any = field.type
    default = inspect.Parameter.empty if field.default is MISSING else field.default
    if arguments.is_repeatable(field):  # typer makes a flag repeatable if its type is a list
        hint, default = list[str] | None, default or None
    flag, help_text, metavar = (field.metadata[key] for key in ("flag", "help", "metavar"))
    declared = (
        typer.Option(flag, help=help_text, metavar=metavar)
        if flag
        else typer.Argument(help=help_text, metavar=metavar)
    )
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[hint, declared]
    )
