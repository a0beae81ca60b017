"""Decides whether another program uses a GPU, from its readings.

In a container NVML may list the host's PIDs, only our own, or none, so no rule trusts the list alone.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from fleetmark.orchestrator.node.hardware.nvidia.nvml import Reading

MIB = 1 << 20
BUSY_UTILIZATION = 10  # percent; an idle desktop stays under it
STRAY_MEMORY = 200 * MIB  # a CUDA context alone takes about this much or more
DRIVER_RESERVE = 1300 * MIB  # an idle A100 shows 912 MB where the reserve is not told apart
MPS_SERVER_MEMORY = 64 * MIB  # about 30 MiB; no CUDA context is this small


@dataclass(frozen=True)
class Snapshot:
    """A reading during a case, with what we know of our own processes at that moment."""

    reading: Reading
    own_pids: frozenset[int] = frozenset()
    own_contexts: int = 1  # at most this many list entries can be ours


def competitors(reading: Reading, mps_servers: set[int]) -> dict[int, int | None]:
    """Map compute processes and MPS clients to their memory. The MPS server only acts for its clients."""
    compute = {
        pid: memory
        for pid, memory in (reading.compute or {}).items()
        if pid not in mps_servers and not (reading.mps_clients and memory and memory < MPS_SERVER_MEMORY)
    }
    return compute | (reading.mps_clients or {})


def while_idle(reading: Reading, mps_servers: set[int]) -> str | None:
    """Say why the GPU is busy, given that nothing of ours runs on it."""
    if others := competitors(reading, mps_servers):
        return f"Another process is using the GPU: {_describe(others)}."
    if (reading.utilization or 0) >= BUSY_UTILIZATION and not _is_empty(reading):
        return f"The GPU is {reading.utilization}% busy with a process that NVML does not list as computing."
    return None


def may_be_stuck(reading: Reading, mps_servers: set[int]) -> bool:
    """Tell whether the GPU looks busy by its utilisation alone, which a killed process can leave at 100%."""
    is_unexplained = not competitors(reading, mps_servers) and not stray_memory(reading)
    return is_unexplained and (reading.utilization or 0) >= BUSY_UTILIZATION


def _is_empty(reading: Reading) -> bool:
    """Tell whether the GPU has no process, and too little memory in use for one that NVML hides."""
    return not reading.graphics and reading.memory_used is not None and reading.memory_used < STRAY_MEMORY


def _process_memory(reading: Reading) -> int | None:
    """Return the bytes in use, unless they include the host's page cache, as on a superchip."""
    return None if reading.memory_includes_page_cache else reading.memory_used


def unlisted_memory(reading: Reading) -> int:
    """Return the bytes in use that neither a listed process nor the driver accounts for."""
    if (used := _process_memory(reading)) is None:
        return 0
    lists = (reading.mps_clients, reading.graphics, reading.compute)
    listed = {pid: memory or 0 for processes in lists for pid, memory in (processes or {}).items()}
    return used - sum(listed.values())


def memory_taken(before: Reading, after: Reading) -> int:
    """Return by how many bytes the unlisted memory grew, or 0 if by less than a process would take."""
    growth = unlisted_memory(after) - unlisted_memory(before)
    return growth if growth > STRAY_MEMORY else 0


def stray_memory(reading: Reading) -> int:
    """Return the unlisted bytes of an idle GPU, or 0 if the driver or a desktop explains them."""
    allowance = DRIVER_RESERVE if reading.memory_includes_reserve else 0
    if any(memory is None for memory in (reading.graphics or {}).values()):
        return 0  # a desktop holds an unknown amount
    unlisted = unlisted_memory(reading)
    return unlisted if unlisted > allowance + STRAY_MEMORY else 0


def while_running(
    idle: Reading,
    snapshots: Sequence[Snapshot],
    mps_servers: set[int],
    pids_are_local: bool,
    own_growth: int | None,
) -> str | None:
    """Say who else used the GPU while the case was sampled. `idle` is the reading from before the case.

    A sign must show in two readings running: our own processes start and end between NVML's calls.
    """
    own_pids = frozenset().union(*(snapshot.own_pids for snapshot in snapshots))
    readings = [snapshot.reading for snapshot in snapshots]
    lists = [_new_renderers(idle, reading) | competitors(reading, mps_servers) for reading in readings]
    strangers = [{pid: memory for pid, memory in listed.items() if pid not in own_pids} for listed in lists]
    translated = pids_are_local or any(own_pids & listed.keys() for listed in lists)
    for index, (before, after) in enumerate(itertools.pairwise(strangers)):
        lasting = {pid: memory for pid, memory in after.items() if pid in before}
        allowed = 0 if translated else max(s.own_contexts for s in snapshots[index : index + 2])
        if len(lasting) > allowed:
            ours = f", of which at most {allowed} can be the case" if allowed else ""
            return f"Another process used the GPU during the measurement: {_describe(lasting)}{ours}."

    return _unlisted_growth(idle, readings, lists, mps_servers, own_growth)


def _unlisted_growth(
    idle: Reading,
    readings: list[Reading],
    lists: list[dict[int, int | None]],
    mps_servers: set[int],
    own_growth: int | None,
) -> str | None:
    """Describe memory that an unlisted process took. `lists` has the processes of each reading."""
    # Subtract our own memory, from the process list if that has sizes, or else as the case reported it.
    sized = [r for r, listed in zip(readings, lists, strict=True) if listed and None not in listed.values()]
    if sized:
        levels = [unlisted_memory(reading) for reading in sized]
        own_growth = 0
        # Start from the idle level, to catch what arrived during warm-up, unless MPS holds memory for us.
        uses_mps = mps_servers or any(reading.mps_clients for reading in sized)
        first = max(levels[:2])  # the first is too low if we allocated between NVML's calls
        start = first if uses_mps else min(first, unlisted_memory(idle))
    else:
        levels = [_process_memory(reading) or 0 for reading in readings]
        start = levels[0]
    if own_growth is not None and len(levels) > 1:
        growth = max(map(min, itertools.pairwise(levels))) - start - own_growth
        if growth > STRAY_MEMORY:
            return f"A process that NVML does not list took {growth // MIB:,} MiB during the measurement."
    return None


def _new_renderers(idle: Reading, reading: Reading) -> dict[int, int | None]:
    """List graphics processes that came during the case and are too large for an idle desktop."""
    return {
        pid: memory
        for pid, memory in (reading.graphics or {}).items()
        if pid not in (idle.graphics or {}) and (memory or 0) > STRAY_MEMORY
    }


def _describe(processes: dict[int, int | None]) -> str:
    return ", ".join(
        f"PID {pid}" + (f" ({memory // MIB:,} MiB)" if memory else "") for pid, memory in processes.items()
    )
