"""Each command's `--help` has examples that parse, and the columns that its files really have."""

import re
import shlex

import pytest
import typer
from typer.testing import CliRunner

from fleetmark.orchestrator.cli import app
from fleetmark.orchestrator.inputs import criteria
from fleetmark.orchestrator.inputs.importers.registry import TABLE_FIELDS
from fleetmark.orchestrator.inputs.prices import columns
from fleetmark.orchestrator.inputs.sheets.sheet import NOTE_COLUMNS
from tests.support import runs

COMMANDS = typer.main.get_command(app).commands
COLUMNS = {
    "--prices": {
        "pool",
        "price_per_hour",
        "purchase_price",
        "years",
        "gpus",
        "offer",
        "spot_price",
        "reserved_1y",
        "utilization",
        "pue",
        "host_watts",
        "price_per_kwh",
    },
    "--weights": {"workload", "case", "weight"},
    "--criteria": set(criteria.KNOWN_COLUMNS) - set(NOTE_COLUMNS),
}
TAKERS = [
    (name, flag)
    for name, command in COMMANDS.items()
    for parameter in command.params
    for flag in parameter.opts
    if flag in COLUMNS
]


def help_of(*command):
    done = CliRunner().invoke(app, [*command, "--help"], prog_name="fleetmark")
    assert done.exit_code == 0, done.output
    return done.output


def paragraph(text, opening):
    (found,) = [one for one in text.split("\n\n") if one.lstrip().startswith(opening)]
    return found


def words(text):
    return set(re.findall(r"\w+", text))


def parsed_examples(text):
    """The name of each example's command, and the values that it parses to. No command is run."""
    examples = [shlex.split(line) for line in paragraph(text, "Example").splitlines()[1:]]
    assert {example[0] for example in examples} == {"fleetmark"}
    return [(name, COMMANDS[name].make_context(name, rest).params) for _, name, *rest in examples]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_examples_of_itself_whose_flags_exist(command):
    text = help_of(command)
    assert {name for name, _ in parsed_examples(text)} == {command}
    assert max(map(len, text.splitlines())) <= 80


def test_the_main_help_starts_with_a_run_and_cuts_no_summary_short():
    text = help_of()
    assert parsed_examples(text)[0][0] == "run" and "..." not in paragraph(text, "Commands:")


@pytest.mark.parametrize(("command", "flag"), TAKERS)
def test_a_command_that_takes_a_file_names_its_columns(command, flag):
    assert COLUMNS[flag] <= words(paragraph(help_of(command), f"The {flag} file"))


def test_the_price_columns_that_the_help_names_are_read():
    assert COLUMNS["--prices"] <= set(columns.KNOWN)


def test_import_names_every_field_of_a_table():
    assert set(TABLE_FIELDS) <= words(paragraph(help_of("import"), "A table"))


@pytest.mark.parametrize("command", ["run", "submit"])
def test_the_sweeps_in_the_help_expand(tmp_path, command):
    text = help_of(command)
    opening, *sweep, _ = paragraph(text, "A sweep file").splitlines()
    (tmp_path / "sweep.yaml").write_text("\n".join(sweep))
    assert "four cases" in opening and len(runs.expand(tmp_path / "sweep.yaml", kind="gpu")[0]) == 4
    for _, values in parsed_examples(text):
        assert runs.expand(values["sweep"], workloads=values["workloads"] or (), kind="gpu")[0]
