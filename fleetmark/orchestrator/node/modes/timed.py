"""The usual way of measuring: time one workload on one device until its median is known."""

from dataclasses import replace
from typing import TYPE_CHECKING

from fleetmark.orchestrator.model import masking
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.measurement import Measurement
from fleetmark.orchestrator.node.modes.interface import Mode, open_harness
from fleetmark.orchestrator.node.process.protocol import CaseJob, Layers, Ready, Reporter, Results
from fleetmark.orchestrator.node.timing import doubts
from fleetmark.orchestrator.node.timing.clock import Clock
from fleetmark.orchestrator.node.timing.sampler import Sampler

if TYPE_CHECKING:
    from fleetmark.orchestrator.node.modes.harness import Harness

MAX_ERROR_CHARACTERS = 200  # of a failed profile, which is only a footnote to the measurement


class TimedMode(Mode):
    """Verifies one call, samples with the device's own clock, and then profiles."""

    def measure(self, job: CaseJob, reporter: Reporter) -> None:
        harness = open_harness(job, reporter)
        benchmark = harness.build(harness.backend.device)
        harness.report_digest(harness.verify())
        harness.forget_reference()

        clock = harness.backend.clock(benchmark)
        reporter.send_and_wait(Ready())
        measurement, activity = harness.sample(clock, Sampler(clock, job.case.limits))
        reporter.send(activity)
        reporter.send(Results([measurement]))  # stands even if a profiler crashes

        if benchmark.layers is not None:
            measurement = _profile_layers(harness, clock, measurement, reporter)
        assert measurement.value is not None
        busy_share = clock.busy_share(measurement.value * benchmark.repeats)
        if busy_share is not None:
            measurement = measurement.with_flags(doubts.host_bound(busy_share, clock.leaves_out_gaps))
            reporter.send(replace(activity, gpu_busy_share=busy_share))
            reporter.send(Results([replace(measurement, gpu_busy_share=busy_share)]))


def _profile_layers(
    harness: "Harness", clock: Clock, measurement: Measurement, reporter: Reporter
) -> Measurement:
    """Report the time of each layer. Return the measurement, flagged if the profile failed."""
    if_killed = measurement.with_flags({Flag.NO_LAYERS: "The case ended while its layers were profiled."})
    reporter.send(Results([if_killed]))
    try:
        reporter.send(Layers(harness.profile_layers(clock)))
    except Exception as error:
        why = masking.output(str(error))[:MAX_ERROR_CHARACTERS].rstrip(".")
        measurement = measurement.with_flags({Flag.NO_LAYERS: f"The layers can't be profiled: {why}."})
    reporter.send(Results([measurement]))
    return measurement
