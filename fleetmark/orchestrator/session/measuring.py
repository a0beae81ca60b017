"""Carries out a plan: schedules it on the actors, stores the results, and completes the run folder."""

import contextlib
import platform
import shlex

from fleetmark.orchestrator.report.console import say, warn
from fleetmark.orchestrator.report.data_rows import comparison_of_run
from fleetmark.orchestrator.report.terminal import progress
from fleetmark.orchestrator.report.wording import gaps
from fleetmark.orchestrator.scheduler import events
from fleetmark.orchestrator.scheduler.backend import Actors
from fleetmark.orchestrator.scheduler.device_state import DeviceState
from fleetmark.orchestrator.scheduler.schedule import Scheduler
from fleetmark.orchestrator.session.plan import Plan
from fleetmark.orchestrator.session.recording import restore_progress, store_event
from fleetmark.orchestrator.session.signals import Signals
from fleetmark.orchestrator.store.folder import Folder
from fleetmark.orchestrator.store.reader import StoredRun
from fleetmark.orchestrator.store.writer import RunWriter


def measure(plan: Plan, folder: Folder, actors: Actors, signals: Signals) -> StoredRun:
    """Measure what the plan lacks, until that is done or a signal arrives, and return the saved run."""
    with (
        signals.deferred(),  # from before the plan is saved, which takes several writes
        contextlib.closing(
            RunWriter(folder, plan.manifest, plan.stored_devices, resume=plan.is_resume, warn=warn)
        ) as writer,
    ):
        devices = [
            DeviceState(info, is_selected=info.device_id not in plan.left_out) for info in plan.fleet.devices
        ]
        if plan.is_resume:
            restore_progress(devices, writer)
            # A replaced device is in no group any more, and gets no further rows.
            in_use = set(plan.devices_in_use)
            devices = [device for device in devices if device.info in in_use]
        to_measure = sum(device.needs(case) for device in devices for case in plan.cases)
        _announce(plan, folder, to_measure)
        with progress.display(to_measure) as show:

            def emit(event: events.Event) -> None:
                store_event(writer, event)
                show(event)

            Scheduler(devices, plan.cases, actors, emit, writer.read, lambda: bool(signals.received)).run()
        writer.flush()  # before anything slow: `ray job stop` leaves three seconds
        for device in devices:
            actors.release(device.id)
        run = writer.finish("interrupted" if signals.received else "finished", comparison_of_run)
    if signals.received:
        for sentence in gaps.describe(run):
            say(sentence)
    return run


def _announce(plan: Plan, folder: Folder, to_measure: int) -> None:
    summary = progress.plan_summary(plan.devices_in_use, plan.cases)
    say(f"{summary}, with {to_measure:,} to measure." if plan.is_resume else f"{summary}.")
    if "://" in str(folder):
        say(f"Results go to {folder}.")
    else:  # in a job, the driver's machine is not the user's
        say(f"Results go to {folder} on {platform.node()}.")
    if any(case.limits.duration for case in plan.cases):
        say(f"To chart the burn-in while it runs: fleetmark report {shlex.quote(str(folder))}")
