"""Measures one rank of a case that spans devices."""

from dataclasses import replace

from fleetmark.orchestrator.node.modes.interface import Mode, open_harness
from fleetmark.orchestrator.node.process.protocol import CaseJob, Reporter, Results
from fleetmark.orchestrator.node.timing.sampler import Sampler
from fleetmark.workloads.api import Benchmark


class GroupMode(Mode):
    """Joins the other ranks, and samples in step with them. No rank profiles, which would break the step."""

    def measure(self, job: CaseJob, reporter: Reporter) -> None:
        harness = open_harness(job, reporter)
        from fleetmark.orchestrator.node.modes.group import rendezvous  # these two need torch
        from fleetmark.orchestrator.node.timing.lockstep import LockstepClock

        with rendezvous.joined(job, harness.backend, reporter) as (device, library):
            benchmark = harness.build(device)
            harness.verify()
            harness.forget_reference()

            clock = LockstepClock(benchmark, harness.backend)
            sampler = Sampler(clock, job.case.limits, clock.now)
            measurement, activity = harness.sample(clock, sampler, clock.largest)
            assert measurement.value is not None
            metrics = measurement.metrics | _bandwidths(benchmark, measurement.value)
            measurement = library.add_transport(replace(measurement, metrics=metrics))
            reporter.send(activity)
            reporter.send(Results([measurement]))


def _bandwidths(benchmark: Benchmark, seconds: float) -> dict[str, float]:
    """Return the algorithm and bus bandwidths in GB/s, as nccl-tests defines them."""
    sizes = {"algbw": benchmark.bytes, "busbw": benchmark.bus_bytes}
    return {name: float(size) / seconds / 1e9 for name, size in sizes.items() if size}
