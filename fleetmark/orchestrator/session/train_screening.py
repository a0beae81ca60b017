"""Plans what Ray Train's workers measure, and judges all their results together, as one run."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import get_args

from fleetmark.orchestrator.analysis.acceptance import assessment
from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.acceptance.rules import traffic
from fleetmark.orchestrator.model.device import DeviceInfo, Fleet, Kind
from fleetmark.orchestrator.model.options import PREFLIGHT_SUITE, RunOptions, Selection
from fleetmark.orchestrator.model.screening import Outcome
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.report.console import printable, say, warn
from fleetmark.orchestrator.report.data_rows import comparison_of_run
from fleetmark.orchestrator.report.wording import verdict_text
from fleetmark.orchestrator.session import ending, plan, worker_screening
from fleetmark.orchestrator.session.recording import store_event
from fleetmark.orchestrator.session.worker_screening import Screened
from fleetmark.orchestrator.store import location
from fleetmark.orchestrator.store.reader import StoredRun
from fleetmark.orchestrator.store.writer import RunWriter

# Ray Train waits 60 s for a worker, has no setting for that, and loses all that a late one has found.
MAX_SECONDS = 50
MAX_CASE_SECONDS = 25  # well within that, so that a GPU that hangs gets a `timeout` row


class TrainScreening:
    def __init__(self, overrides: tuple[str, ...], output: str | None) -> None:
        """Check the settings and the destination, so that a mistake shows before any worker starts."""
        overrides = ("retries=0", f"timeout={MAX_CASE_SECONDS}", *overrides)  # the user's come last, and win
        self._options = RunOptions(sweep=PREFLIGHT_SUITE, overrides=overrides, on_busy="run")
        expansion = plan.read_sweep(self._options)
        self._sweep = expansion.sweep
        self._cases = {
            kind: [case for case in expansion.cases(kind, {}) if not case.group] for kind in get_args(Kind)
        }
        if output is not None:
            # Ray Train's controller has a working directory of its own.
            output = output if "://" in output else os.path.abspath(os.path.expanduser(output))
            location.choose(os.path.join(output, location.new_run_id()), "")
        self._output = output
        self._seconds = MAX_SECONDS

    def for_workers(self) -> Callable[..., Screened]:
        """Return the function that each worker of one attempt calls with its devices."""
        return functools.partial(worker_screening.screen, location.new_run_id(), self._cases, self._seconds)

    def judge(self, workers: Sequence[Screened]) -> Outcome:
        """Judge the devices as `check` does, print the tally and the warnings, and return the rest."""
        # A worker that began late may have screened a shared device once more.
        devices: dict[str, DeviceInfo] = {}
        first_come = []
        for worker in workers:
            if worker.devices and not any(device.device_id in devices for device in worker.devices):
                devices |= {device.device_id: device for device in worker.devices}
                first_come.append(worker)
        with tempfile.TemporaryDirectory(prefix="fleetmark-") as scratch:
            run = self._save(first_come, self._output or scratch)
            checked = ending.verdicts(run)
            outcome = _outcome(checked, devices, _unreachable_ids(run, devices))
            say(f"Fleetmark's preflight: {verdict_text.tally(checked)}")
        if self._output:
            say(f"Saved in {run.folder}")
        if late := sorted({worker.devices[0].host for worker in first_come if worker.ran_out_of_time}):
            limit = f"The screening of {', '.join(late)} did not end within {self._seconds} s."
            outcome.unproven.insert(0, printable(limit))
        return outcome

    def _save(self, workers: Sequence[Screened], parent: str) -> StoredRun:
        devices = [device for worker in workers for device in worker.devices]
        run_id, kind = workers[0].run_id, devices[0].kind
        # The run names its devices, so that beside other runs the rest of the cluster is not taken for gone.
        selection = Selection(device_ids=tuple(device.device_id for device in devices))
        options = replace(self._options, selection=selection)
        planned = plan.for_new_run(run_id, options, self._sweep, Fleet(kind, devices, []), self._cases[kind])
        folder = location.choose(os.path.join(parent, run_id), run_id)
        with contextlib.closing(RunWriter(folder, planned.manifest, devices, warn=warn)) as writer:
            for worker in workers:
                for event in worker.events:
                    store_event(writer, event)
            is_cut_short = any(worker.ran_out_of_time for worker in workers)
            return writer.finish("interrupted" if is_cut_short else "finished", comparison_of_run)


def _unreachable_ids(run: StoredRun, devices: dict[str, DeviceInfo]) -> set[str]:
    """Find the devices that are lost, or whose driver is broken. No verdict is needed to avoid those."""
    rows = run.measurements.select(["device_id", "status"]).to_pylist()
    lost = {row["device_id"] for row in rows if row["status"] == Status.LOST}
    return lost | {device.device_id for device in devices.values() if device.fault_status == Status.ERROR}


def _outcome(
    checked: assessment.Assessment, devices: dict[str, DeviceInfo], unreachable: set[str]
) -> Outcome:
    outcome, told = Outcome(), set()
    for judgement in checked.judgements:
        if judgement.verdict == Verdict.PASS:
            continue
        row = verdict_text.describe(judgement)
        device = devices.get(row.device_id or "")
        subject = f"{device.device_id} on {device.host}" if device else row.pool
        # Quote only the findings that decided the verdict. They come first.
        gravest = sum(finding.verdict == row.verdict for finding in judgement.findings)
        first = judgement.findings[0]
        step = [f"Next step: {first.step}"] if first.step else []
        sentence = printable(f"{subject}: {' '.join([*row.findings[:gravest], *step])}")
        if first.is_shared and first.problem in traffic.PROBLEMS and row.device_id not in unreachable:
            # Another node would have the same software, so none is evicted. The pool has a row if it fails.
            if not device:
                outcome.unproven.append(sentence)
            elif row.verdict == Verdict.WARN and row.pool not in told:
                told.add(row.pool)
                warn(sentence)
        elif device and (row.verdict == Verdict.FAIL or device.device_id in unreachable):
            outcome.bad_nodes.setdefault(device.node_id, []).append(sentence)
        elif row.verdict == Verdict.WARN:
            warn(sentence)
        else:
            outcome.unproven.append(sentence)
    return outcome
