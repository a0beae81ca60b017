"""The commands that work on devices, and the list of what they can run."""

from typing import TYPE_CHECKING, Annotated

import typer

from fleetmark.orchestrator.cli.flag_builder import FormatOption, takes
from fleetmark.orchestrator.model.options import RunOptions
from fleetmark.orchestrator.report.exporters import Format
from fleetmark.orchestrator.session.commands import options

if TYPE_CHECKING:
    from fleetmark.orchestrator.store.folder import Folder


@takes(RunOptions)
def run(
    asked: RunOptions,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan and measure nothing.")] = False,
    form: FormatOption = Format.table,
) -> int:
    """Benchmark every device, and save the results in a run folder.

    It ends with the comparison of the pools, the verdict on the devices, and the command to run next.
    """
    from fleetmark.orchestrator.session.commands import cluster_work

    if dry_run:
        return cluster_work.dry_run(asked).show(form)
    return show_ending(cluster_work.run(asked), form)


@takes(options.Submit)
def submit(asked: options.Submit, form: FormatOption = Format.table) -> int:
    """Benchmark a remote cluster, and fetch the run folder.

    Like `run`, but through Ray's Jobs API, so this machine need only reach the cluster's dashboard.
    """
    from fleetmark.orchestrator.session.commands import cluster_work
    from fleetmark.orchestrator.store.folder import open_folder

    folder, job_code = cluster_work.submit(asked)
    return max(job_code, show_ending(open_folder(folder), form))


def show_ending(folder: "Folder", form: Format) -> int:
    """Print what a run ends with, and return the exit code."""
    from fleetmark.orchestrator.session.commands import run_summary

    return run_summary.summarise(folder, is_brief=form.is_for_people).show(form)


@takes(options.Devices)
def devices(asked: options.Devices, form: FormatOption = Format.table) -> int:
    """List the devices, and check their health without a benchmark.

    It does not use CUDA. --address may also be the URL of a cluster's dashboard.
    """
    from fleetmark.orchestrator.session.commands import cluster_work

    return cluster_work.devices(asked).show(form)


@takes(options.Selftest)
def selftest(asked: options.Selftest, form: FormatOption = Format.table) -> int:
    """Test that Fleetmark measures correctly on these devices."""
    from fleetmark.orchestrator.session.commands import cluster_work

    return cluster_work.selftest(asked, form).exit_code


@takes(options.Workloads)
def workloads(
    asked: options.Workloads,
    details: Annotated[bool, typer.Option("--details", help="Show every workload's parameters.")] = False,
    form: FormatOption = Format.table,
) -> int:
    """List the suites and the workloads that can be run."""
    from fleetmark.orchestrator.session.commands import catalogue

    return catalogue.workloads(asked, details).show(form)
