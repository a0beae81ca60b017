"""The work of `workloads`."""

from pathlib import Path

from fleetmark.orchestrator.inputs.sweeps.expand import BUILT_IN
from fleetmark.orchestrator.inputs.sweeps.file_collector import FileCollector
from fleetmark.orchestrator.model.errors import InputError, suggest
from fleetmark.orchestrator.node.describe import describe_file
from fleetmark.orchestrator.report.result import Result
from fleetmark.orchestrator.report.terminal import catalogue
from fleetmark.orchestrator.session.commands import options
from fleetmark.workloads.parameters import Description


def workloads(asked: options.Workloads, with_parameters: bool = False) -> Result:
    """List the workloads. Those of a file, or one that is named, always come with their parameters."""
    return catalogue.result(_describe(asked.file), with_parameters or asked.file is not None)


def _describe(file: Path | None) -> list[Description]:
    """Describe the workloads of a .py file, one built-in workload by its name, or else all of those."""
    if file is None:
        return list(BUILT_IN.values())
    if str(file) in BUILT_IN and not file.is_file():
        return [BUILT_IN[str(file)]]
    if not file.suffix and not file.exists():
        raise InputError(f"'{file}' is neither a file nor a workload. {suggest(str(file), BUILT_IN)}")
    files = FileCollector()
    source = files.add_source(file)
    return list(describe_file(source, files.contents[source], {}))
