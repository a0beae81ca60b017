"""Writes one pool's result on one case as a cell of a table."""

import json
from collections.abc import Iterator

from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.report.grid import Cell

# A smaller peak is mostly Python's own memory, and is not shown.
MIN_MEMORY_BYTES = 1e7
# A wider interval is lopsided, so its two ends are shown. A narrower one is rounded up, and not to ±0.0%.
MAX_SHOWN_REACH = 0.25
MIN_SHOWN_REACH = 0.001
# A device's ceilings, by the workload that measures each.
CEILING_NAMES = {"copy": "memcpy rate", "matmul": "gemm rate"}


def full(result: PoolResult | None, with_speedup: bool) -> Cell:
    """Return a line for each figure that is known, and for each flag."""
    if result is None or result.value is None:
        return [no_figure(result)]
    lines = [*_value(result, result.value), *_rates(result), *_latencies(result), *_burn_in(result)]
    if result.memcpy_ratio:
        lines.append(f"{result.memcpy_ratio:.2f} of a copy's speed")
    if result.peak_memory_bytes and result.peak_memory_bytes >= MIN_MEMORY_BYTES:
        lines.append(f"memory {formatting.rate(result.peak_memory_bytes, 'B')}")
    if with_speedup and result.speedup and result.pool != result.baseline:
        lines.append(f"{formatting.digits(result.speedup)}×")
    if result.devices < result.devices_planned:
        lines.append(f"{result.devices} of {result.devices_planned} devices")
    return [*lines, *(f"! {flag.replace('_', ' ')}" for flag in result.warnings)]


def compact(result: PoolResult | None, rate_scale: float | None) -> Cell:
    """Return one line: the rate over `rate_scale` or else the value, its ceiling's share and its speed-up."""
    if result is None or result.value is None:
        return [no_figure(result)]
    parts = [*mark(result)]
    if rate_scale and result.rate is not None:
        parts.append(formatting.digits(result.rate / rate_scale))
    else:
        parts.append(formatting.value(result.value, result.unit))
    if (share := ceiling_share(result)) is not None:
        parts.append(f"{formatting.share(share):>4}")
    if result.speedup and result.pool != result.baseline:
        parts.append(f"{formatting.digits(result.speedup)}×")
    return [" ".join(parts)]


def mark(result: PoolResult) -> str:
    """Return `!` if a figure has a flag or leaves devices out."""
    return "!" if result.devices and (result.warnings or result.devices < result.devices_planned) else ""


def ceiling_share(result: PoolResult) -> float | None:
    """Return the rate's share of the device's ceiling, unless it says nothing.

    The ceiling itself always has 100%, and a copy to or from the host is not limited by it.
    """
    is_ceiling = result.workload in ("memcpy", "gemm") and round(result.bound_share or 0, 2) == 1
    crosses_bus = result.workload == "memcpy" and "host" in json.loads(result.params or "{}").get(
        "direction", ""
    )
    return None if is_ceiling or crosses_bus else result.bound_share


def no_figure(result: PoolResult | None) -> str:
    if result is None:
        return "not measured"
    return "N/A" if result.status == Status.UNSUPPORTED else formatting.status_name(result.status)


def _value(result: PoolResult, value: float) -> Iterator[str]:
    median = formatting.value(value, result.unit)
    if result.ci_low is None or result.ci_high is None:
        yield median
    elif (reach := max(result.ci_high / value - 1, 1 - result.ci_low / value)) <= MAX_SHOWN_REACH:
        yield f"{median} ±{max(reach, MIN_SHOWN_REACH):.1%}"
    else:
        yield median
        yield " to ".join(formatting.value(end, result.unit) for end in (result.ci_low, result.ci_high))
    if result.devices > 1 and result.worst is not None:
        yield f"worst {formatting.value(result.worst, result.unit)}"


def _rates(result: PoolResult) -> Iterator[str]:
    if result.busbw:
        if result.algbw:
            yield f"algbw {formatting.digits(result.algbw)} GB/s"
        yield f"busbw {formatting.digits(result.busbw)} GB/s"
    elif result.rate and result.rate_unit:
        is_of_one_rank = result.group_rate and result.counts_per_rank
        yield formatting.rate(result.rate, result.rate_unit) + (" each" if is_of_one_rank else "")
    if result.bound and (share := ceiling_share(result)) is not None:
        yield f"{formatting.share(share)} of {CEILING_NAMES[result.bound]}"
    if result.peak_share:
        yield f"{formatting.share(result.peak_share)} of datasheet"
    if result.energy_per_unit and (unit := result.rate_unit or result.unit):
        yield formatting.rate(1 / result.energy_per_unit, unit.removesuffix("/s") + "/J")


def _latencies(result: PoolResult) -> Iterator[str]:
    for name, median, tail in (
        ("TTFT", result.ttft_p50_s, result.ttft_p99_s),
        ("TPOT", result.tpot_p50_s, result.tpot_p99_s),
    ):
        if median is not None and tail is not None:
            yield f"{name} {formatting.value(median, 's')}, p99 {formatting.value(tail, 's')}"


def _burn_in(result: PoolResult) -> Iterator[str]:
    if result.sustained_ratio:
        yield f"ends at {result.sustained_ratio:.1%} of first speed"
    if result.first_throttle_s is not None:
        yield f"throttles after {formatting.span(result.first_throttle_s)}"
    if result.new_corrected_ecc:
        yield f"{result.new_corrected_ecc:,.0f} corrected ECC errors"
    if result.new_uncorrected_ecc:
        yield f"{result.new_uncorrected_ecc:,.0f} uncorrected ECC errors"
    if result.new_remapped_rows:
        yield f"{result.new_remapped_rows:,.0f} rows remapped"
