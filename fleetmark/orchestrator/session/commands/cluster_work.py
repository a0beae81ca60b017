"""The work of `devices`, `selftest` and `submit`. Each takes over the signals and Ray's settings."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.options import RunOptions
from fleetmark.orchestrator.ray_backend import dashboard
from fleetmark.orchestrator.report.console import say, warn
from fleetmark.orchestrator.session import device_listing
from fleetmark.orchestrator.session.signals import Signals
from fleetmark.orchestrator.store import location
from fleetmark.orchestrator.store.schema import DEVICES

Row = dict[str, str]

DEVICE_SUMMARY_COLUMNS = ["device_id", "host", "name", "state", "findings"]
DEVICE_COLUMNS = [
    *DEVICE_SUMMARY_COLUMNS,
    *(name for name in DEVICES.names if name not in (*DEVICE_SUMMARY_COLUMNS, "run_id", "fault")),
    "unchecked",
]
SELFTEST_COLUMNS = ["device_id", "test", "verdict", "detail"]


def list_devices(options: RunOptions, runtime_env: Path | None) -> device_listing.Listing:
    """List and check the devices, through a job if the address is a dashboard's."""
    if dashboard.is_meant(options.address):
        from fleetmark.orchestrator.session.submit import job_follower

        return job_follower.list_devices(options, runtime_env)
    if runtime_env:
        raise InputError("--runtime-env is for a job, so --address must be a dashboard's URL.")
    return device_listing.list_devices(options)


def selftest(
    options: RunOptions, output: str | None, show: Callable[[list[Row]], None] | None = None
) -> list[Row]:
    """Test Fleetmark on the devices, and return a row for each test.

    `show` gets the rows before the evidence is saved in `output`, so that a failed write can't lose them.
    """
    from fleetmark.orchestrator.session.selftest import collect, evidence, verdicts

    run_id = location.new_run_id()
    folder = None if output is None else location.choose(output, run_id)
    collected = collect.collect(options, run_id)
    results = [result for of_device in collected for result in verdicts.judge(of_device)]
    rows = [vars(result) for result in results]
    if show:
        show(rows)
    if folder:
        location.require_free(folder)
        evidence.save(folder, collected, results)
        say(f"Saved in {folder}")
    return rows


def submit(
    job_options: RunOptions,
    address: str | None,
    output: str | None,
    attach: str | None,
    reconnect: float,
    runtime_env: Path | None,
) -> tuple[Path | str, int]:
    """Run a job, or follow an earlier one, and copy its run to `output`. Returns that and its exit code.

    `job_options.output` is where the cluster writes.
    """
    from fleetmark.orchestrator.ray_backend.jobs import Jobs
    from fleetmark.orchestrator.session.plan import launch_of
    from fleetmark.orchestrator.session.submit import job_follower, runtime_envs

    if not reconnect >= 0:
        raise InputError(f"--reconnect must be at least 0, not {reconnect}.")
    Signals()
    expansion = None if attach else job_follower.prepare(job_options)
    environment = runtime_envs.read(runtime_env)
    run_id = attach.removeprefix(job_follower.PREFIX) if attach else location.new_run_id()
    folder = location.choose(output, run_id, resume=job_options.resume or bool(attach))
    jobs = Jobs(address, reconnect, notify=say, warn=warn)
    job_id = job_follower.PREFIX + run_id
    if expansion:
        job_follower.send(jobs, run_id, job_options, expansion, environment, launch_of("submit", address))
    code = job_follower.bring_back(jobs, job_id, folder, environment)
    say(f"Copied to {folder}")
    return folder.location, code


def options_of_job(
    options: RunOptions, remote_output: str | None, resume: bool, attach: str | None
) -> RunOptions:
    """Return the options that a submitted job runs with, after checking that they go together."""
    names_a_sweep = any(
        (options.sweep, options.workloads, options.overrides, options.duration, options.exhaustive)
    )
    if attach and (names_a_sweep or remote_output or resume):
        raise InputError("--attach follows a job that is already there, so it takes no sweep.")
    if resume and not remote_output:
        raise InputError(
            "--resume needs the run to complete: add --remote-output RUN, where the job saved it."
        )
    return replace(options, output=remote_output, resume=resume)
