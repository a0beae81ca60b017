"""Reads the health of a GPU's NVLinks, and of the fabric of switches that they join."""

import contextlib
import ctypes
from typing import Any

import pynvml

from fleetmark.orchestrator.node.checks.health_recorder import Unchecked, Value
from fleetmark.orchestrator.node.hardware.nvidia import nvml
from fleetmark.orchestrator.node.hardware.nvidia.nvml import Handle

NOT_SUPPORTED = Unchecked("Not Supported")  # in NVML's words
SWITCH = 2  # the kind of device at a link's far end
# Up to Hopper: each counter's field, and its number in the older call.
COUNTERS = {"nvlink_replays": (161, 0), "nvlink_recoveries": (162, 1), "nvlink_crc_errors": (163, 2)}
# From Blackwell on, these fields take their place. Field 215 is only the sum of 213 and 214.
BLACKWELL_COUNTERS = {"nvlink_recoveries": 213, "nvlink_effective_errors": 219, "nvlink_symbol_errors": 221}
FAILED_RECOVERIES_FIELD = 214
BIT_ERROR_RATES = {"nvlink_effective_ber": 220, "nvlink_symbol_ber": 222}

FABRIC_STATES = {1: "not started", 2: "in progress", 3: "complete"}
SUMMARY_UNHEALTHY, SUMMARY_LIMITED_CAPACITY = 2, 3
# Each version of the struct with its call, newest first. An older binding or driver lacks the newer ones.
FABRIC_CALLS = {
    "c_nvmlGpuFabricInfo_v3_t": "nvmlDeviceGetGpuFabricInfoV",
    "c_nvmlGpuFabricInfoV_t": "nvmlDeviceGetGpuFabricInfoV",
    "c_nvmlGpuFabricInfo_t": "nvmlDeviceGetGpuFabricInfo",
}


def links(card: Handle) -> dict[str, Value]:
    """Count the links that the GPU has, and those that are up."""
    states = _link_states(card)
    if not states:
        return {"nvlinks_up": NOT_SUPPORTED}
    return {"nvlinks_up": sum(states.values()), "nvlinks": len(states)}


def wiring(card: Handle) -> dict[str, Value]:
    """Count the node's other GPUs that this one reaches over NVLink, and its links that go to a switch."""
    own_uuid, peers = pynvml.nvmlDeviceGetUUID(card), 0
    for index in range(pynvml.nvmlDeviceGetCount()):
        other = pynvml.nvmlDeviceGetHandleByIndex(index)
        if pynvml.nvmlDeviceGetUUID(other) != own_uuid:
            status = pynvml.nvmlDeviceGetP2PStatus(card, other, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
            peers += status == pynvml.NVML_P2P_STATUS_OK
    far_ends = [nvml.query("nvmlDeviceGetNvLinkRemoteDeviceType", card, link) for link in _link_states(card)]
    return {"nvlink_peers": peers, "nvlinks_to_switches": far_ends.count(SWITCH)}


def errors(card: Handle) -> dict[str, Value]:
    """Read the error counters of the card's generation, each over all the links that are up."""
    states = _link_states(card)
    up = [link for link, is_up in states.items() if is_up]
    if not up:
        return {"nvlink_crc_errors": Unchecked("no NVLink is up")}
    values: dict[str, Value] = {}
    for signal, (field, counter) in COUNTERS.items():
        counts = _per_link(card, field, up)
        if None in counts:
            counts = [nvml.query("nvmlDeviceGetNvLinkErrorCounter", card, link, counter) for link in up]
        values[signal] = _total(counts)
    newer = {signal: _total(_per_link(card, field, up)) for signal, field in BLACKWELL_COUNTERS.items()}
    if set(newer.values()) == {NOT_SUPPORTED}:
        return values
    for signal, field in BIT_ERROR_RATES.items():
        rates = [_bit_error_rate(packed) for packed in _per_link(card, field, up) if packed is not None]
        newer[signal] = max(rates, default=NOT_SUPPORTED)
    # A failed recovery takes its link down, so this counter is read on every link.
    failed = [count for count in _per_link(card, FAILED_RECOVERIES_FIELD, list(states)) if count is not None]
    newer["nvlink_failed_recoveries"] = sum(failed) if failed else NOT_SUPPORTED
    return newer | {signal: value for signal, value in values.items() if value != NOT_SUPPORTED}


def fabric(card: Handle) -> dict[str, Value]:
    """Read whether the GPU has joined its fabric, and if so, what the driver says of the fabric's health."""
    info = _fabric_info(card)
    state = FABRIC_STATES.get(info.state, NOT_SUPPORTED) if info else NOT_SUPPORTED
    if state != "complete":
        return {"fabric": state}
    if info.status != pynvml.NVML_SUCCESS:
        return {"fabric": "failed"}
    health = _fabric_health(getattr(info, "healthMask", 0), getattr(info, "healthSummary", 0))
    return {"fabric": state, "fabric_health": health}


def _link_states(card: Handle) -> dict[int, bool]:
    """Say of each link that answers whether it is up."""
    states = {}
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        with contextlib.suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_InvalidArgument):
            states[link] = bool(pynvml.nvmlDeviceGetNvLinkState(card, link))
    return states


def _per_link(card: Handle, field: int, of_links: list[int]) -> list[int | None]:
    return nvml.field_values(card, [(field, link) for link in of_links])


def _total(counts: list[int | None]) -> Value:
    """Add up a counter if every link answered. One that answers only later would look like growth."""
    return NOT_SUPPORTED if None in counts else sum(filter(None, counts))


def _bit_error_rate(packed: int) -> float:
    """Decode a rate: a mantissa of four bits, over a negative power of ten of eight."""
    return float(f"{packed >> 8 & 0xF}e-{packed & 0xFF}")


def _fabric_info(card: Handle) -> Any:
    """Return the fullest description of the fabric that the binding and the driver share, or None."""
    for form, call in FABRIC_CALLS.items():
        if hasattr(pynvml, form):
            info = getattr(pynvml, form)()
            if nvml.query(call, card, ctypes.byref(info)) is not None:
                return info
    return None


def _fabric_health(mask: int, summary: int) -> Value:
    """Name the worst condition. In each two-bit part of the mask, 1 is true and 2 is false."""
    is_degraded, is_recovering, has_bad_route = (mask >> shift & 0b11 == 1 for shift in (0, 2, 4))
    misconfiguration = (mask >> 8) & 0xF  # 0 is not supported, 1 is none, and the rest are its kinds
    conditions = {
        "a bad route": has_bad_route,
        "misconfigured": misconfiguration > 1,
        "unhealthy": summary == SUMMARY_UNHEALTHY,
        "degraded bandwidth": is_degraded,
        "recovering a route": is_recovering,
        "limited capacity": summary == SUMMARY_LIMITED_CAPACITY,
        "healthy": mask or summary,
    }
    return next((name for name, holds in conditions.items() if holds), NOT_SUPPORTED)
