"""Faults of a GPU itself, from its readings. The software power cap is normal under load and is not one."""

import itertools
from collections.abc import Sequence

from fleetmark.orchestrator.node.nvml import Reading
from fleetmark.orchestrator.records import DeviceInfo, Flags

THROTTLE_CAUSES = {0x20: "software thermal slowdown", 0x40: "hardware thermal slowdown", 0x80: "power brake"}
HARDWARE_SLOWDOWN = 0x8  # also shows for a moment during any clock change
IDLE = 0x1


def faults(
    device: DeviceInfo, readings: Sequence[Reading], sampled: Sequence[Reading] | None = None
) -> Flags:
    """Throttling counts only in the `sampled` readings, if given: only then did it touch the figure."""
    flags = {}
    if causes := _throttle_causes(sampled or readings):
        hottest = max((r.temperature_c for r in readings if r.temperature_c is not None), default=None)
        heat = "" if hottest is None else f", at up to {hottest} °C"
        flags["throttled"] = f"The GPU was throttled: {', '.join(causes)}{heat}."

    limit = min((r.power_limit_w for r in readings if r.power_limit_w is not None), default=None)
    default = device.default_power_limit_w
    if limit is not None and default is not None and limit < 0.99 * default:
        flags["power_limited"] = f"The power limit is {limit:g} W; the default is {default:g} W."

    counts = [r.uncorrected_ecc for r in readings if r.uncorrected_ecc is not None]
    if counts and counts[-1]:
        new = f", {counts[-1] - counts[0]} of them during this case" if counts[-1] > counts[0] else ""
        flags["ecc_errors"] = f"Uncorrected ECC errors since the driver loaded: {counts[-1]}{new}."
    return flags


def _throttle_causes(readings: Sequence[Reading]) -> list[str]:
    masks = [r.throttle_reasons or 0 for r in readings]
    # An idle card's clocks are down anyway, and some laptop cards show the software reason all the while.
    masks = [mask & ~0x20 if mask & IDLE else mask for mask in masks]
    first, last = readings[0].throttle_counters, readings[-1].throttle_counters
    causes = [
        cause
        for bit, cause in THROTTLE_CAUSES.items()
        # The counters catch what happened between two readings.
        if any(mask & bit for mask in masks) or (bit in first and last.get(bit, 0) > first[bit])
    ]
    if not causes and any(a & b & HARDWARE_SLOWDOWN for a, b in itertools.pairwise(masks)):
        causes.append("hardware slowdown")
    return causes
