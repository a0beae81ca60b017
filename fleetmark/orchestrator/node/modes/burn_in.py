"""Measures a burn-in: keeps the device at work for a set time, and verifies its calls throughout."""

import statistics
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from fleetmark.orchestrator.model import median
from fleetmark.orchestrator.model.deadline import Deadline
from fleetmark.orchestrator.model.flags import Flag, Flags
from fleetmark.orchestrator.model.measurement import Measurement
from fleetmark.orchestrator.model.samples import summarize
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.checks.monitoring import Activity, Monitor, Watch
from fleetmark.orchestrator.node.modes.interface import Mode, open_harness
from fleetmark.orchestrator.node.process.protocol import (
    CaseJob,
    Ready,
    Reporter,
    Results,
    SamplingStarts,
    SamplingStops,
    WindowEnds,
)
from fleetmark.orchestrator.node.timing import doubts
from fleetmark.orchestrator.node.timing.waiting_clock import WaitingClock
from fleetmark.orchestrator.node.timing.windows import Curve, window_seconds
from fleetmark.workloads.api import Benchmark, WrongResult

if TYPE_CHECKING:
    from fleetmark.orchestrator.node.checks.output_verifier import OutputVerifier

WARM_UP_SECONDS = 0.25  # for clocks to leave their idle state. A longer one would hide early throttling
MIN_LOAD_SHARE = 0.5  # under this, the device rested more than it worked
MAX_LAST_WINDOW = 1.5  # usual windows; the last takes in a remainder that is too short to stand alone


class BurnInMode(Mode):
    """Reports the speed window by window. The value is the sustained time of a call."""

    def __init__(self, duration: float) -> None:
        self._duration = duration

    def measure(self, job: CaseJob, reporter: Reporter) -> None:
        harness = open_harness(job, reporter)
        from fleetmark.orchestrator.node.checks.output_verifier import OutputVerifier  # needs torch

        benchmark = harness.build(harness.backend.device)
        first_output = harness.verify()
        harness.report_digest(first_output)
        verifier = OutputVerifier(benchmark, first_output)
        del first_output
        harness.forget_reference()

        burn_in = _BurnIn(benchmark, WaitingClock(benchmark, harness.backend), verifier, self._duration)
        burn_in.run(reporter)
        measurement = replace(burn_in.measurement(), peak_memory_bytes=harness.memory.peak_bytes())
        reporter.send(Results([harness.qualify(measurement)]))

    def start_watch(self, monitor: Monitor, threads: int) -> Watch:
        return monitor.watch_burn_in(threads)

    def conclude(self, measurement: Measurement) -> Measurement:
        if measurement.status == Status.LOST:
            return measurement.with_flags({Flag.FELL_OFF: "The GPU stopped answering during its burn-in."})
        return measurement


class _BurnIn:
    """The load of one burn-in, and what it showed."""

    def __init__(
        self, benchmark: Benchmark, clock: WaitingClock, verifier: "OutputVerifier", duration: float
    ) -> None:
        self._benchmark = benchmark
        self._clock = clock
        self._verifier = verifier
        self._duration = duration
        self._curve = Curve(duration)
        self._started = 0.0
        self._elapsed = 0.0
        self._calls = 0
        self._timed_seconds = 0.0  # spent in calls, without their checks and set-up

    @property
    def _load_share(self) -> float:
        return self._timed_seconds / self._elapsed

    def run(self, reporter: Reporter) -> None:
        """Load the device for the whole duration, and report each window as it ends."""
        reporter.send_and_wait(Ready())
        self._started = time.monotonic()
        self._work_for(WARM_UP_SECONDS)
        reporter.send_and_wait(SamplingStarts())
        self._started = time.monotonic()
        while self._elapsed < self._duration:
            length = window_seconds(self._elapsed, self._duration)
            if self._elapsed + MAX_LAST_WINDOW * length >= self._duration:
                length = self._duration - self._elapsed
            calls, seconds = self._work_for(length)
            self._elapsed = time.monotonic() - self._started
            self._calls += calls
            self._timed_seconds += seconds
            self._curve.add(self._elapsed, seconds / calls)
            reporter.send(WindowEnds(seconds=round(self._elapsed, 2), throughput=calls / seconds))
        reporter.send_and_wait(SamplingStops())
        reporter.send(Activity(calls=self._calls, timed_share=self._load_share))

    def measurement(self) -> Measurement:
        """Sum up the burn-in. Its samples are the windows of the last third."""
        measurement = summarize(self._curve.last).with_flags(self._flags())
        return replace(measurement, timing=self._clock.method, metrics=self._metrics())

    def _work_for(self, seconds: float) -> tuple[int, float]:
        """Make and verify calls for about this long. Return their number, and the time that they took."""
        calls = 0
        timed_seconds = 0.0
        deadline = Deadline(seconds)
        try:
            while not calls or not deadline.has_passed:
                timed_seconds += self._clock.time(1)
                calls += self._benchmark.repeats
                self._verifier.check(self._clock.output)
        except WrongResult as wrong:
            raise WrongResult(
                f"After {time.monotonic() - self._started:,.1f} s of burn-in: {wrong}"
            ) from wrong
        return calls, timed_seconds

    def _metrics(self) -> dict[str, float]:
        curve = self._curve
        metrics = {
            "burn_in_s": self._elapsed,
            "checked_calls": self._verifier.checked_calls,
            "load_share": self._load_share,
        }
        if self._calls <= self._benchmark.repeats:  # one call can't be both the start and the end
            return metrics
        initial = statistics.median(curve.first)
        sustained = statistics.median(curve.last)
        metrics["initial_s"] = initial
        metrics["sustained_ratio"] = initial / sustained
        metrics["lowest_ratio"] = initial / max(curve.worst, sustained)
        initial_uncertainty = median.uncertainty(curve.first)
        sustained_uncertainty = median.uncertainty(curve.last)
        if initial_uncertainty is not None and sustained_uncertainty is not None:
            metrics["sustained_uncertainty"] = initial_uncertainty + sustained_uncertainty
        return metrics

    def _flags(self) -> Flags:
        verifier = self._verifier
        flags = doubts.too_few(self._curve.last, setting="duration")
        if verifier.cannot_check:
            flags[Flag.UNCHECKED] = "This burn-in had no way to check its results."
        flags |= doubts.unverified(self._benchmark)
        if verifier.stray_outputs:
            flags[Flag.STRAY_OUTPUT] = (
                f"{verifier.stray_outputs:,} of {verifier.checked_calls:,} outputs differed, "
                "within the tolerance."
            )
        if self._load_share < MIN_LOAD_SHARE:
            flags[Flag.LIGHT_BURN] = (
                f"The workload ran for only {self._load_share:.0%} of the time; "
                "checks and set-up took the rest."
            )
        return flags
