"""The work of `run`, `submit`, `devices` and `selftest`. Each takes over the signals and Ray's settings."""

import contextlib
from dataclasses import replace
from pathlib import Path

from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.options import RunOptions
from fleetmark.orchestrator.ray_backend import dashboard
from fleetmark.orchestrator.report.console import say, warn
from fleetmark.orchestrator.report.exporters import Format
from fleetmark.orchestrator.report.result import Result
from fleetmark.orchestrator.report.terminal import device_table, plan
from fleetmark.orchestrator.session.commands import options
from fleetmark.orchestrator.session.run import Session
from fleetmark.orchestrator.session.signals import Signals
from fleetmark.orchestrator.store import location
from fleetmark.orchestrator.store.folder import Folder


def run(asked: RunOptions) -> Folder:
    """Measure, and say where the run was saved."""
    session = Session(asked)
    session.run()
    from fleetmark.orchestrator.report.html import page  # slow to import, so not before Ray starts

    has_report = False
    with contextlib.suppress(OSError):
        has_report = session.folder.has(page.NAME)
    say(f"Saved in {session.folder}, with a {page.NAME}." if has_report else f"Saved in {session.folder}.")
    say("")
    return session.folder


def dry_run(asked: RunOptions) -> Result:
    """Say what `run` would measure."""
    # It does not wait for expected GPUs, since waiting makes an autoscaler rent them.
    planned = Session(replace(asked, selection=replace(asked.selection, expect_timeout=0))).dry_run()
    return plan.result(replace(planned.fleet, devices=planned.devices_in_use), planned.cases)


def submit(asked: options.Submit) -> tuple[Path | str, int]:
    """Run a job, or follow an earlier one, and copy its run. Returns the copy and the job's exit code."""
    from fleetmark.orchestrator.ray_backend.jobs import Jobs
    from fleetmark.orchestrator.session.plan import launch_of
    from fleetmark.orchestrator.session.submit import job_follower, runtime_envs

    Signals()
    expansion = None if asked.attach else job_follower.prepare(asked.of_job)
    environment = runtime_envs.read(asked.runtime_env)
    run_id = asked.attach.removeprefix(job_follower.PREFIX) if asked.attach else location.new_run_id()
    folder = location.choose(asked.output, run_id, resume=asked.resume or bool(asked.attach))
    jobs = Jobs(asked.address, asked.reconnect, notify=say, warn=warn)
    if expansion:
        launch = launch_of("submit", asked.address)
        job_follower.send(jobs, run_id, asked.of_job, expansion, environment, launch)
    code = job_follower.bring_back(jobs, job_follower.PREFIX + run_id, folder, environment)
    say(f"Copied to {folder}")
    return folder.location, code


def devices(asked: options.Devices) -> Result:
    """List and check the devices, through a job if the address is a dashboard's."""
    from fleetmark.orchestrator.session import device_listing

    if dashboard.is_meant(asked.run.address):
        from fleetmark.orchestrator.session.submit import job_follower

        listing = job_follower.list_devices(asked.run, asked.runtime_env)
    elif asked.runtime_env:
        raise InputError("--runtime-env is for a job, so --address must be a dashboard's URL.")
    else:
        listing = device_listing.list_devices(asked.run)
    return device_table.devices_result(listing.rows, listing.notes, listing.has_findings)


def selftest(asked: options.Selftest, form: Format | None = None) -> Result:
    """Test Fleetmark on the devices.

    With a format, the result is printed before the evidence is saved, so that a failed write can't lose it.
    """
    from fleetmark.orchestrator.session.selftest import collect, evidence, verdicts

    run_id = location.new_run_id()
    folder = None if asked.output is None else location.choose(asked.output, run_id)
    collected = collect.collect(asked.run, run_id)
    tests = [test for of_device in collected for test in verdicts.judge(of_device)]
    result = device_table.selftest_result([vars(test) for test in tests])
    if form:
        result.show(form)
    if folder:
        location.require_free(folder)
        evidence.save(folder, collected, tests)
        say(f"Saved in {folder}")
    return result
