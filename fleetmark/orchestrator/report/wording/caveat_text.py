"""Words the caveats of runs and comparisons, and the notes on published figures."""

import math
from collections.abc import Iterable
from datetime import timedelta

from fleetmark.orchestrator.analysis.compare import caveats
from fleetmark.orchestrator.analysis.compare.disagreements import Disagreement
from fleetmark.orchestrator.analysis.compare.published import PublishedNote
from fleetmark.orchestrator.analysis.record.completeness import AbsentGpus, MissingMeasurements
from fleetmark.orchestrator.model.formatting import count, device_name, joined, listed, value
from fleetmark.orchestrator.report.wording import gaps

NAMES = {
    "driver_version": "driver",
    "torch_version": "torch",
    "host_cpu": "host CPU",
    "threads": "thread count",
    "workload_version": "workload version",
    "implementation": "implementation",
    "node_load": "node load",
    "variant": "default parameters, kernel version, number of ranks or timing method",
    "case_id": "definition",
}
PUBLISHED_NOTES = {
    PublishedNote.NONE_APPLY: "No case here has a published figure. The suite `spconv` runs those that have.",
    PublishedNote.SOURCE: (
        "Pools marked (published) are spconv's own figures, from its "
        "docs/BENCHMARK.md, with its own hosts and software."
    ),
    PublishedNote.OTHER_SCAN: (
        "The published figures are of another scene than yours. "
        "For the same one, run with `--set scan=upstream`."
    ),
    PublishedNote.OTHER_ALGORITHM: (
        "The published figures are of spconv's default algorithm, and some of yours are not."
    ),
    PublishedNote.OTHER_VOXEL_ORDER: (
        "spconv's own `large` scene has another voxel order: it is voxelised on the GPU, in hash order. "
        "Fleetmark keeps the scan's order, whose better locality can make the same card look faster."
    ),
}


def sentences(found: Iterable[caveats.Caveat]) -> list[str]:
    """Word each caveat."""
    return [_sentence(caveat) for caveat in found]


def _sentence(caveat: caveats.Caveat) -> str:
    match caveat:
        case AbsentGpus() | MissingMeasurements():
            return gaps.sentence(caveat)
        case Disagreement():
            return _disagreement(caveat)
        case caveats.DevicesAbsent(devices):
            names = listed(device_name(*device) for device in devices)
            return f"Gone since, and counted as far as measured: {names}."
        case caveats.DevicesReplaced(devices):
            names = listed(device_name(*device) for device in devices)
            return f"Replaced, and no longer in the fleet: {names}."
        case caveats.OldFigures(number, hosts, age):
            where = f" on {listed(hosts)}" if hosts else ""
            span = count(math.ceil(age / timedelta(days=1)), "day")
            return f"{count(number, 'device')}{where} could not be measured for up to {span}."
        case caveats.LightlyLoaded(pool, number, left_out):
            without = f" Where that made them faster, {left_out:,} of them are left out." if left_out else ""
            return (
                f"In {pool}, {count(number, 'device')} ran beside idle neighbours, which is easier.{without}"
            )
        case caveats.Unfinished(location, state):
            if state == "running":
                return f"{location} is unfinished: it is still running, or the process that ran it has died."
            return f"{location} was {state}."
        case caveats.StoredWarning(text):
            return text
        case caveats.MixedEnvironment(column, values_by_pool):
            pools = "; ".join(f"{pool}: {', '.join(values)}" for pool, values in values_by_pool)
            return f"The {NAMES.get(column, column)} differs. {pools}."
        case caveats.KeptApart(workload, field):
            return f"Results of {workload} that differ in {NAMES[field]} are not compared with each other."
        case caveats.HostBoundCases(cases):
            return f"These cases time the host's CPU more than the GPU: {listed(cases)}."
        case caveats.PeakSources(datasheets):
            return f"Datasheet peaks are NVIDIA's, without sparsity, for: {', '.join(sorted(datasheets))}."
        case caveats.SingleHostPools(pools_on_one_host):
            each = "Each of " if len(pools_on_one_host) > 1 else ""
            return f"{each}{joined(pools_on_one_host)} was measured on one host only. Other hosts may differ."


def _disagreement(found: Disagreement) -> str:
    figures = (
        f"{found.case} gave {value(found.older_value, found.unit)} in {found.older_run}, "
        f"and {value(found.newer_value, found.unit)} in {found.newer_run}"
    )
    opening = f"The runs disagree on {count(found.cases, 'case')} of {found.pool}"
    if found.device_ids:
        first = found.device_ids[0]
        others = f", for {listed(found.device_ids)}" if len(found.device_ids) > 1 else ""
        return f"{opening}{others}: on {first}, {figures}. Each device's newest figure counts."
    return (
        f"{opening}: in the median, {figures}. They measured other devices, which are pooled. "
        "To keep them apart, give each run as LABEL=RUN."
    )
