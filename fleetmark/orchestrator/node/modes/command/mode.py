"""Measures a `command:` workload. Nothing here imports torch."""

import contextlib
import signal
import statistics
from dataclasses import replace

from fleetmark.orchestrator.model import identity, masking, median, units
from fleetmark.orchestrator.model.case import Case, Command
from fleetmark.orchestrator.model.deadline import Deadline
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.measurement import Measurement, failure
from fleetmark.orchestrator.model.placeholders import fill
from fleetmark.orchestrator.model.samples import summarize
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.checks.monitoring import Activity
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.modes.command.execution import Execution, execute
from fleetmark.orchestrator.node.modes.command.output import (
    Figures,
    Samples,
    is_wrong,
    parse,
    reported_failure,
)
from fleetmark.orchestrator.node.modes.interface import Mode
from fleetmark.orchestrator.node.process.endings import describe_exit, last_output
from fleetmark.orchestrator.node.process.protocol import (
    CaseJob,
    Columns,
    Ready,
    Reporter,
    Results,
    SamplingStarts,
    SamplingStops,
)
from fleetmark.workloads.api import CannotRun


class CommandMode(Mode):
    """Runs an outside program one or more times, and takes its figures from its output or its wall time."""

    measures_child_processes = True

    def __init__(self, command: Command) -> None:
        self._command = command

    def measure(self, job: CaseJob, reporter: Reporter) -> None:
        command = self._command
        if job.case.group:
            count = {"devices": str(len(job.devices))}
            command = replace(command, argv=tuple(fill(word, count) for word in command.argv))
        reporter.send(Columns(Measurement(implementation="command", threads=job.threads)))
        oom_kills_before = host.oom_kills()
        runs: list[Figures] = []
        queued_seconds = 0.0
        reporter.send_and_wait(Ready())
        reporter.send_and_wait(SamplingStarts())
        min_time = Deadline(job.case.limits.min_time)
        while len(runs) < command.repeat or not min_time.has_passed:
            execution = execute(command)
            if wrong := self._wrong_results(job.case, runs, execution):
                reporter.send(Results(wrong))
                return
            if execution.exit_code:
                reporter.send(Results([self._failure(execution, host.oom_kills() > oom_kills_before)]))
                return
            runs.append(parse(command, execution))
            queued_seconds += execution.queued_seconds
        reporter.send_and_wait(SamplingStops(queued_seconds))

        # A program's own figure says nothing of how many calls it made, so it gets no energy per call.
        calls = len(runs) if command.parser == "wall-time" else 0
        reporter.send(Activity(calls=calls, timed_share=1.0, should_fill_device=False))
        reporter.send(Results(self._measurements(job.case, runs)))

    def _wrong_results(self, case: Case, runs: list[Figures], execution: Execution) -> list[Measurement]:
        """Return the case's measurements if this run reports a wrong result, whatever its exit status."""
        if wrong := reported_failure(self._command, execution):
            return [wrong]
        if self._command.parser == "nccl-tests":
            with contextlib.suppress(CannotRun):
                figures = parse(self._command, execution)
                if any(map(is_wrong, figures.values())):
                    return self._measurements(case, [figures, *runs])
        return []

    def _failure(self, execution: Execution, was_oom_kill: bool) -> Measurement:
        """Explain a run that did not exit with status 0."""
        if execution.exit_code == -signal.SIGKILL and was_oom_kill:
            status = Status.OOM
        elif execution.exit_code < 0:
            status = Status.CRASHED
        else:
            status = Status.ERROR
        output = last_output(execution.stderr or execution.stdout)
        return failure(status, f"{self._command.argv[0]} {describe_exit(execution.exit_code)}.{output}")

    def _measurements(self, case: Case, runs: list[Figures]) -> list[Measurement]:
        """Make one measurement for each benchmark, from all runs. One that failed in any run has failed."""
        measurements = []
        for name in dict.fromkeys(name for run in runs for name in run):
            outcomes = [run[name] for run in runs if name in run]
            if failures := [item for item in outcomes if isinstance(item, Measurement)]:
                measurement = failures[0]
            else:
                measurement = self._summarize([item for item in outcomes if isinstance(item, Samples)])
            measurements.append(measurement if name is None else self._of_benchmark(measurement, case, name))
        return measurements

    def _of_benchmark(self, measurement: Measurement, case: Case, name: str) -> Measurement:
        """Label one of several benchmarks by its name and by the command's parameters."""
        name = masking.message(name, by_name=False)
        shown = {key: case.params[key] for key in self._command.parameter_names} | {"benchmark": name}
        return replace(measurement.of_benchmark(case, name), case=identity.label(case.workload, shown))

    def _summarize(self, runs: list[Samples]) -> Measurement:
        """Sum up one benchmark. Its value and each of its metrics is the median over all runs."""
        command = self._command
        flags = {}
        if command.fail is None and not all(run.is_checked for run in runs):
            flags[Flag.UNVERIFIED] = "Fleetmark can't check a command's output."
        if command.parser == "wall-time" and len(runs) < median.MIN_SAMPLES:
            flags[Flag.NOISY] = (
                f"It takes {median.MIN_SAMPLES} runs to estimate the error of a wall time, "
                f"not {len(runs)}; set `repeat`."
            )
        values = [value for run in runs for value in run.values]
        metrics = {
            name: statistics.median(value for run in runs for value in run.metrics.get(name, []))
            for name in dict.fromkeys(name for run in runs for name in run.metrics)
        }
        unit = command.unit
        if command.item_count:  # work per call goes with seconds per call
            values, unit = [value * units.base(unit).size for value in values], "s"
        return replace(
            summarize(values, unit, command.higher_is_better),
            metrics=metrics,
            bytes=runs[0].bytes,
            item_count=command.item_count,
            item_name=command.item_name,
        ).with_flags(flags)
