"""Checks a sweep's entries against the workloads, and multiplies their parameters into cases."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fleetmark.orchestrator.inputs.sweeps import source_scan
from fleetmark.orchestrator.inputs.sweeps.case_builder import masked_cases, workload_case
from fleetmark.orchestrator.inputs.sweeps.entry import Entry
from fleetmark.orchestrator.inputs.sweeps.file_collector import FileCollector
from fleetmark.orchestrator.inputs.sweeps.loader import SETTINGS_WITH_OPTIONS, Sweep, masking_errors
from fleetmark.orchestrator.inputs.sweeps.parameter_values import parameter_value
from fleetmark.orchestrator.inputs.sweeps.program_cases import (
    command_axes,
    command_cases,
    serve_axes,
    serve_cases,
)
from fleetmark.orchestrator.inputs.yaml_nodes import YamlNode, match_name
from fleetmark.orchestrator.model import masking
from fleetmark.orchestrator.model.case import Case, ShippedFile
from fleetmark.orchestrator.model.errors import InputError, suggest
from fleetmark.workloads import catalogue
from fleetmark.workloads.parameters import Description, Parameter, describe

MAX_CASES = 10_000  # lists multiply, so a typo can ask for millions; this many take 14 hours at 5 s each
BUILT_IN = {name: describe(workload) for name, workload in catalogue.BUILT_IN.items()}
Described = Mapping[ShippedFile, list[Description]]  # the workloads in each of the user's files


@dataclass(frozen=True)
class _SelectedWorkload:
    """One workload of an entry, with the values that the sweep gives its parameters."""

    entry: Entry
    workload: Description
    source: ShippedFile | None  # None for a built-in workload
    given_values: dict[str, list[Any]]


class Expansion:
    """Turns a sweep into cases, and collects the files that they need.

    Creating one checks the built-in workloads and the commands, so most mistakes are refused before Ray
    starts. A user's workload file may import what only the nodes have, so a node must describe it first.
    """

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.inputs = FileCollector()
        self._working_folder = Path.cwd()  # what paths on the command line are relative to
        self._entry_sources = [self._read_source(entry) for entry in sweep.entries]
        for kind in ("gpu", "cpu"):
            self._expand(kind, described=None)

    @property
    def sources(self) -> list[ShippedFile]:
        """List the user's workload files, which `cases` needs described."""
        return list(dict.fromkeys(source for source in self._entry_sources if source))

    def cases(self, kind: str, described: Described) -> list[Case]:
        """List the cases for a kind of device, in the sweep's order."""
        if cases := self._expand(kind, described):
            return self._masked(cases)
        raise InputError(f"The sweep '{self.sweep.name}' has no case for a {kind.upper()} device.")

    def collect_files_for_submit(self) -> None:
        """Collect every file that `cases` may ask for, so that it can be called on another machine.

        Only a node can say which parameters of a user's workload are files, so any file's name counts.
        A folder counts only for a parameter that is annotated as a Path, since a word may name one by chance.
        """
        for entry, source in zip(self.sweep.entries, self._entry_sources, strict=True):
            if source is None:
                continue
            code, source_folder = self.inputs.contents[source], Path(source.origin).parent
            path_parameters = source_scan.path_parameters(code)
            for key, node, folder in self._given_parameters(entry):
                for item in node.as_list():
                    self.inputs.add_if_file(str(item.value), folder)
                    if match_name(key, path_parameters):
                        self.inputs.add_if_folder(str(item.value), folder)
            for text in source_scan.declared_strings(code):
                self.inputs.add_if_file(text, source_folder)
            given = {match_name(key, path_parameters) for key, _, _ in self._given_parameters(entry)}
            for name in path_parameters.keys() - given:
                for text in path_parameters[name]:
                    self.inputs.add_if_folder(text, source_folder)

    def _masked(self, cases: list[Case]) -> list[Case]:
        known = [*self.sweep.variables.values(), *masking.in_environment().values()]
        overridden = frozenset(map(str.lower, self.sweep.overrides))
        return masked_cases([replace(case, overridden=overridden) for case in cases], known)

    def _read_source(self, entry: Entry) -> ShippedFile | None:
        """Collect the entry's workload file, if it names one."""
        if entry.file is None:
            return None
        path = entry.folder / Path(entry.file.text("file")).expanduser()
        if path.suffix != ".py":
            raise entry.file.error(f"{path.name} is not a .py file.")
        try:
            return self.inputs.add_source(path)
        except InputError as error:
            raise entry.file.error(str(error)) from error

    @masking_errors()
    def _expand(self, kind: str, described: Described | None) -> list[Case]:
        """Check every entry, and build the cases for `kind`. Without `described`, skip the user's files."""
        by_id: dict[str, Case] = {}
        by_label: dict[str, Case] = {}
        parameter_names: set[str] = set()
        for entry, source in zip(self.sweep.entries, self._entry_sources, strict=True):
            if source and described is None:
                continue
            is_program = entry.command or entry.server
            selection = [] if is_program else self._select(entry, source, described or {})
            parameter_names.update(name for selected in selection for name in selected.workload.parameters)
            axes = self._program_axes(entry)
            parameter_names.update(axes)
            if entry.device not in (None, kind):
                continue
            cases: list[Case] = []
            if is_program:
                _refuse_too_many(axes, entry.node, max_cases=MAX_CASES - len(by_id))
                cases += serve_cases(entry, axes) if entry.server else command_cases(entry, axes)
            for selected in selection:
                cases += self._multiply(selected, kind, max_cases=MAX_CASES - len(by_id) - len(cases))
            for case in cases:
                first = by_label.setdefault(case.label, case)
                if _settings(first) != _settings(case):
                    (masked,) = self._masked([case])
                    raise entry.node.error(f"{masked.label} is already in the sweep, with other settings.")
                by_id.setdefault(case.case_id, case)
        if described is not None or not self.sources:
            _refuse_unknown(self.sweep.overrides, parameter_names, "this sweep's workloads")
        return list(by_id.values())

    def _program_axes(self, entry: Entry) -> dict[str, list[str]]:
        """Return the values of each parameter of a server or a command. Any other entry has none."""
        if entry.server:
            return serve_axes(entry, self.sweep.overrides)
        return command_axes(entry, self.sweep.overrides) if entry.command else {}

    def _select(
        self, entry: Entry, source: ShippedFile | None, described: Described
    ) -> list[_SelectedWorkload]:
        """Find the workload that the entry names, or else all those in its file."""
        available = BUILT_IN
        if source:
            available = {workload.name: workload for workload in described[source]}
            if not available:
                raise entry.node.error(f"{source.name} defines no workload. Decorate one with @workload.")
        workloads = list(available.values())
        if entry.name:
            text = entry.name.text("name")
            name = match_name(text, available)
            if name is None:
                raise entry.name.error(f"unknown workload '{text}'. {suggest(text, available)}")
            workloads = [available[name]]
        parameter_names = {name for workload in workloads for name in workload.parameters}
        _refuse_unknown(entry.params, parameter_names, " or ".join(workload.name for workload in workloads))
        return [
            _SelectedWorkload(entry, workload, source, self._given_values(entry, workload))
            for workload in workloads
        ]

    def _given_parameters(self, entry: Entry) -> Iterator[tuple[str, YamlNode, Path]]:
        """Yield each parameter's key, values and base folder. Those of `--set` come last, so they win."""
        for key, node in entry.params.items():
            yield key, node, entry.folder
        for key, node in self.sweep.overrides.items():
            yield key, node, self._working_folder

    def _given_values(self, entry: Entry, workload: Description) -> dict[str, list[Any]]:
        """Convert the values that the user gave to this workload's parameters."""
        values = {}
        for key, node, folder in self._given_parameters(entry):
            name = match_name(key, workload.parameters)
            if name is None:
                continue
            parameter = workload.parameters[name]
            values[name] = [self._convert(item, parameter, folder) for item in node.as_filled_list(name)]
        return values

    def _convert(self, node: YamlNode, parameter: Parameter, folder: Path) -> Any:
        value = parameter_value(node, parameter)
        if parameter.kind == "file" and value is not None:
            return self.inputs.resolve(value, node, folder, parameter.file)
        return value

    def _multiply(self, selected: _SelectedWorkload, kind: str, max_cases: int) -> Iterator[Case]:
        """Yield a case for each combination of the given values, the workload's axes and its defaults."""
        workload = selected.workload
        node = selected.entry.node
        axes = workload.axes_on(kind) | selected.given_values
        for name, parameter in workload.parameters.items():
            if name not in axes and parameter.required:
                raise node.error(f"{workload.name} needs a value for '{name}'.")
            values = axes.setdefault(name, [parameter.default])
            if not values:
                raise node.error(f"{workload.name}'s axis '{name}' has no values.")
            if name not in selected.given_values:
                axes[name] = [self._convert_declared(selected, parameter, value) for value in values]
        if (
            workload.is_group
            and "growing" in axes["group"]
            and "device" in workload.parameters["group"].choices
        ):
            axes["group"] = ["device", *axes["group"]]  # the plan adds the sizes that depend on the cluster
        _refuse_too_many(axes, node, max_cases)
        for combination in itertools.product(*axes.values()):
            values_by_name = dict(zip(axes, combination, strict=True))
            yield workload_case(selected.entry, workload, selected.source, values_by_name, kind)

    def _convert_declared(self, selected: _SelectedWorkload, parameter: Parameter, value: Any) -> Any:
        """Convert a value that the workload declares to the form that it would have in a sweep."""
        if parameter.kind == "float" and isinstance(value, int):
            return float(value)
        if parameter.kind == "file" and value is not None:
            folder = Path(selected.source.origin).parent if selected.source else self._working_folder
            return self.inputs.resolve(value, selected.entry.node, folder, parameter.file)
        return value


def _refuse_too_many(axes: Mapping[str, list[Any]], node: YamlNode, max_cases: int) -> None:
    if math.prod(len(values) for values in axes.values()) > max_cases:
        raise node.error(f"the sweep expands to more than the limit of {MAX_CASES:,} cases.")


def _settings(case: Case) -> tuple[object, ...]:
    """Return all that two cases of one label must agree on."""
    return case.case_id, case.source, case.limits, case.command, case.server


def _refuse_unknown(params: Mapping[str, YamlNode], known: set[str], workload_names: str) -> None:
    """Refuse the first parameter that is not among the known ones."""
    for key, node in params.items():
        if match_name(key, known) is not None:
            continue
        option = SETTINGS_WITH_OPTIONS.get(key)
        hint = f"For the setting, use {option}." if option else suggest(key, known)
        raise node.key_error(f"unknown parameter '{key}' for {workload_names}. {hint}")
