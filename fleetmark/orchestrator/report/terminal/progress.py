"""Shows a run's progress: a live bar on a terminal, and plain lines in a job log."""

import contextlib
from collections.abc import Iterator, Sequence

from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.flags import Effect, Flag, with_effect
from fleetmark.orchestrator.model.formatting import count, status_name
from fleetmark.orchestrator.model.measurement import Measurement
from fleetmark.orchestrator.model.status import GOOD_STATUSES, NOT_ATTEMPTED, AttemptReason, Status
from fleetmark.orchestrator.report import console
from fleetmark.orchestrator.scheduler import events

MAX_GOOD_LINES = 200  # a large fleet's good results would bury its failures
MAX_FAILURE_LINES = 1000  # the results have them all
ID_CHARACTERS = 18  # enough of a UUID to tell GPUs apart
# The other flags are left to the comparison at the end, which names each once.
SHOWN_FLAGS = with_effect(Effect.FAILS, Effect.WARNS)


def plan_summary(devices: Sequence[DeviceInfo], cases: Sequence[Case]) -> str:
    """Describe a plan, as in "3 cases on 8 GPU devices in 2 pools"."""
    kind = f"{devices[0].kind.upper()} device"
    pools = len({device.pool for device in devices})
    summary = f"{count(len(cases), 'case')} on {count(len(devices), kind)} in {count(pools, 'pool')}"
    if burn_in_seconds := sum(case.limits.duration or 0 for case in cases):
        summary += f", {formatting.span(burn_in_seconds)} of it burn-in"
    return summary


@contextlib.contextmanager
def display(total: int) -> Iterator[events.Listener]:
    """Yield a listener that shows the progress toward `total` measurements."""
    columns = (SpinnerColumn(), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    # Refreshed seldom, because on a CPU device the display shares its cores with the case.
    bar = Progress(*columns, console=console.stderr, transient=True, refresh_per_second=2)
    with bar if console.stderr.is_terminal else contextlib.nullcontext():
        yield _Display(bar, total).show


class _Display:
    def __init__(self, bar: Progress, total: int) -> None:
        self._bar = bar
        self._task = bar.add_task("", total=total)
        self._total = total
        self._done = 0
        self._failure_lines = 0
        self._group_lines = 0
        self._last_outcome: dict[str, tuple[Status, str | None]] = {}  # by device id

    def show(self, event: events.Event) -> None:
        match event:
            case events.Completed(completed):
                self._done += completed
                self._bar.update(self._task, completed=self._done)
            case events.RetestStarted(outliers):
                self._total += outliers
                self._bar.update(self._task, total=self._total)
                console.say(f"Re-testing {count(outliers, 'result')} that stood out from the pool.")
            case events.RoundStarted(case_label, number, pairs, is_retest):
                purpose = " to re-test" if is_retest else ""
                console.say(f"{case_label}, round {number}: {count(pairs, 'pair')}{purpose}.")
            case events.Measured(attempt) if attempt.measurements[0].group_id:
                rows = attempt.measurements
                for case_id in dict.fromkeys(row.case_id for row in rows):  # a server has one for each load
                    self._show_group([row for row in rows if row.case_id == case_id])
            case events.Measured(attempt, will_retry):
                for measurement in attempt.measurements:
                    self._show_single(measurement, will_retry)

    def _show_single(self, measurement: Measurement, will_retry: bool) -> None:
        outcome = (measurement.status, measurement.message)
        is_repeat = self._last_outcome.get(measurement.device_id) == outcome
        self._last_outcome[measurement.device_id] = outcome
        if is_repeat and measurement.status in NOT_ATTEMPTED:  # one line for a lost device, not one a case
            return
        device = f"{measurement.host} {measurement.device_id[:ID_CHARACTERS]}"
        line = f"{device} {measurement.case}: {_outcome(measurement)}"
        if will_retry:
            line += " (measuring again)"
        if measurement.status not in GOOD_STATUSES:
            self._say_failure(line)
        elif self._done % (self._total // MAX_GOOD_LINES + 1) == 0:
            self._say(line)

    def _show_group(self, ranks: list[Measurement]) -> None:
        at_fault = [rank for rank in ranks if rank.status not in (Status.OK, Status.ABORTED)]
        shown = (at_fault or ranks)[0]
        hosts = list(dict.fromkeys(str(rank.host) for rank in ranks))
        where = " and ".join(hosts) if len(hosts) <= 2 else count(len(hosts), "host")
        heading = f"{len(ranks)} ranks on {where} {shown.case}"
        outcome = _outcome(shown)
        if shown.attempt > 1:
            outcome += f" (attempt {shown.attempt})"
        self._group_lines += 1
        if shown.status not in GOOD_STATUSES:
            self._say_failure(f"{heading}: rank {shown.group_rank} on {shown.host}: {outcome}")
        elif self._group_lines <= MAX_GOOD_LINES:
            self._say(f"{heading}: {outcome}")

    def _say_failure(self, line: str) -> None:
        self._failure_lines += 1
        if self._failure_lines <= MAX_FAILURE_LINES:
            self._say(line, "red")

    def _say(self, line: str, style: str = "") -> None:
        console.say(f"[{self._done}/{self._total}] {line}", style)


def _outcome(measurement: Measurement) -> str:
    status = status_name(measurement.status)
    if measurement.attempt_reason == AttemptReason.RETEST and measurement.status in NOT_ATTEMPTED:
        return f"could not be re-tested ({status}), so its result stands. {measurement.message}"
    if measurement.value is None:
        return f"{status}: {measurement.message}"
    figures = [formatting.value(measurement.value, measurement.unit)]
    if bus_bandwidth := measurement.metrics.get("busbw"):
        figures.append(f"busbw {formatting.digits(bus_bandwidth)} GB/s")
    if Flag.CONTENDED in measurement.warnings:
        figures.append("beside other programs")
    faults = [f"the device {flag.meaning}" for flag in SHOWN_FLAGS if flag in measurement.warnings]
    return ", ".join([*figures, *faults])
