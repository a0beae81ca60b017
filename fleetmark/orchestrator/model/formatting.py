"""Writes numbers, lists and statuses for people. A figure has three digits, as a measurement to 1% holds."""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.status import Status

# A list names this many items, to stay on one line.
MAX_LISTED = 3
# On a larger amount, cents would claim more precision than the measurement has.
MIN_AMOUNT_WITHOUT_CENTS = 1000
# How a case ended. Each follows its name.
OUTCOMES: dict[str, str] = {
    Status.OK: "ran",
    Status.UNSUPPORTED: "is not supported",
    Status.WRONG_RESULT: "gave a wrong result",
    Status.OOM: "ran out of memory",
    Status.TIMEOUT: "timed out",
    Status.CRASHED: "crashed",
    Status.ERROR: "failed with an error",
    Status.BUSY: "did not run (the device was busy)",
    Status.UNAVAILABLE: "did not run (the device was unavailable)",
    Status.LOST: "did not finish (the device was lost)",
    Status.ABORTED: "was aborted (another device of its group failed)",
    Status.NOT_RUN: "was not run",
}
# The columns that criteria and `diff` name, as a sentence calls them.
PROPERTY_NAMES = {
    "driver_version": "driver version",
    "cuda_driver_version": "CUDA driver version",
    "torch_version": "torch version",
    "spconv_version": "spconv version",
    "python_version": "Python version",
    "vbios": "VBIOS",
    "host_cpu": "host CPU",
    "power_limit": "power limit",
    "power_limit_w": "power limit in watts",
    "pcie_gen": "PCIe generation",
    "pcie_width": "PCIe link width",
}


def count(number: int, noun: str) -> str:
    """Write a count with its noun: 1 device, 1,024 devices."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(items: Iterable[str], limit: int = MAX_LISTED) -> str:
    """Name the first few distinct items, and count the rest."""
    distinct = list(dict.fromkeys(items))
    named = ", ".join(distinct[:limit])
    return f"{named} and {len(distinct) - limit:,} more" if len(distinct) > limit else named


def joined(names: Sequence[str]) -> str:
    """Name every item, as in "T4, V100 and A100"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def device_name(device_id: str, host: str | None) -> str:
    """Name a device with its host, unless that is not known or is in the id already."""
    if not host or f" of {host}" in device_id or device_id.startswith(f"{host}:"):
        return device_id
    return f"{device_id} of {host}"


def status_name(status: str) -> str:
    """Write a stored status in words, as in `out of memory`."""
    return "out of memory" if status == Status.OOM else status.replace("_", " ")


def outcome(status: str) -> str:
    """Return the verb phrase for a status, as in "timed out". A later release may store other statuses."""
    return OUTCOMES.get(status, f"ended with the status `{status}`")


def at_least_or_most(limit: str, is_min: bool) -> str:
    return f"at least {limit}" if is_min else f"at most {limit}"


def digits(number: float) -> str:
    """Round to three digits, or to a whole number if that has more."""
    rounded = float(f"{number:.3g}")
    return f"{number:,.0f}" if abs(rounded) >= 100 else f"{rounded:#.3g}"


def value(number: float, unit: str | None) -> str:
    """Write a measured value with its unit. Seconds are scaled, as in 12.3 ms."""
    if unit != "s":
        return f"{digits(number)} {unit or ''}".rstrip()
    time_unit = units.time_unit_for(number)
    return f"{digits(number / time_unit.size)} {time_unit.symbol}"


def span(seconds: float) -> str:
    """Write a long time, as in 90 min."""
    unit = units.span_unit_for(seconds)
    rounded = float(f"{seconds / unit.size:.3g}")
    return f"{rounded:,.15g} {unit.symbol}"


def rate(number: float, unit: str) -> str:
    """Write a large number with a prefix on its unit, as in 312 TFLOP/s."""
    scale, scaled_unit = rate_scale(number, unit)
    return f"{digits(number / scale)} {scaled_unit}"


def rate_scale(number: float, unit: str) -> tuple[float, str]:
    """Choose a prefix for the number. Return its factor, and the unit with it: TFLOP/s, or k images/s."""
    prefix = units.prefix_for(number)
    gap = " " if prefix.symbol and unit[0].islower() else ""
    return prefix.size, f"{prefix.symbol}{gap}{unit}"


def share(number: float) -> str:
    """Write a share in whole percent."""
    return f"{number:.0%}" if number >= 0.01 else "<1%"


def money(amount: float, currency: str) -> str:
    """Write an amount to the cent. A large one has no cents, and a very small one has three digits."""
    if currency.isalpha():
        currency += " "
    if amount >= MIN_AMOUNT_WITHOUT_CENTS:
        return f"{currency}{amount:,.0f}"
    if amount >= 1 or math.isclose(round(amount, 2), amount, rel_tol=1e-3):
        return f"{currency}{amount:,.2f}"
    return currency + format(Decimal(f"{amount:#.3g}"), "f")


def natural_order(name: str) -> str:
    """Return a key that sorts node2 before node10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)


def pair_speed(seconds: float, bus_gigabytes: float | None) -> str:
    """Write the time of a pair of nodes, as a bus bandwidth if the size of a call is known."""
    if bus_gigabytes:
        return f"{digits(bus_gigabytes / seconds)} GB/s"
    return value(seconds, "s")
