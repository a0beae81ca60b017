"""Decides which rank of a group caused a failure, since one rank's fault makes all of them fail."""

import re
from collections.abc import Sequence
from dataclasses import replace

from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.measurement import Attempt, Heartbeat, Measurement
from fleetmark.orchestrator.model.status import GOOD_STATUSES, NOT_ATTEMPTED, Status

# What a rank says when it has lost its connection to another, by the status that it then ends in.
LOST_PEER_MESSAGES = {
    Status.ERROR: re.compile(
        r"^(Dist\w*Error|RuntimeError: .*(gloo|Gloo|NCCL|Connection (closed|reset)|Broken pipe))", re.DOTALL
    ),
    Status.CRASHED: re.compile(r"gloo::|c10::Dist\w*Error"),
}
STALL_SECONDS = 2.0  # four heartbeats without progress, so that one late heartbeat is no stall
GROUP_FAULT = {Flag.GROUP_FAULT: "Any rank of the group, or a link, may be the cause."}
PROGRAM_FAULT = {
    Flag.GROUP_FAULT: "The program used all these devices together, and any of them may be the cause."
}


def reconcile(attempts: list[Attempt], devices: Sequence[DeviceInfo], case: Case) -> list[Attempt]:
    """Make the ranks' attempts agree: all keep their value or none does, and bystanders are `aborted`."""
    if not case.group:
        return attempts
    names = [f"Rank {rank} ({device.device_id} of {device.host})" for rank, device in enumerate(devices)]
    if case.is_one_program_per_node:
        return _reconcile_program(attempts, names)
    measurements = [attempt.measurements[0] for attempt in attempts]
    unsupported = [rank for rank in measurements if rank.status == Status.UNSUPPORTED]
    if all(rank.is_ok for rank in measurements):
        measurements = _share_contention(measurements, names)
    elif unsupported and all(rank.status in GOOD_STATUSES or _is_bystander(rank) for rank in measurements):
        why = unsupported[0].message
        measurements = [_without_value(rank, Status.UNSUPPORTED, why) for rank in measurements]
    else:
        # A built-in collective's output is only what other ranks sent, so a wrong one may be the sender's
        # fault. A user's workload does its own work. In pairs, the rounds can tell whose fault it is.
        computes_own_output = case.source is not None and case.group not in ("pairs", "gpu_pairs")
        heartbeats = [attempt.heartbeat for attempt in attempts]
        measurements = _assign_failure(measurements, heartbeats, names, computes_own_output)
    return [
        replace(attempt, measurements=[rank]) for attempt, rank in zip(attempts, measurements, strict=True)
    ]


def _share_contention(measurements: list[Measurement], names: list[str]) -> list[Measurement]:
    """Flag every rank if one was contended, since all ranks have the slowest one's time."""
    for name, measurement in zip(names, measurements, strict=True):
        if measurement.is_contended:
            return [rank.with_flags({Flag.CONTENDED: f"{name} was contended."}) for rank in measurements]
    return measurements


def _assign_failure(
    measurements: list[Measurement],
    heartbeats: list[Heartbeat | None],
    names: list[str],
    computes_own_output: bool,
) -> list[Measurement]:
    """Leave the failure with the ranks that caused it. If none stands out, flag it as the group's."""
    measurements = list(measurements)
    all_ranks = list(range(len(measurements)))
    failed = [rank for rank in all_ranks if measurements[rank].status not in (*GOOD_STATUSES, Status.ABORTED)]
    timed_out = [rank for rank in failed if measurements[rank].status == Status.TIMEOUT]
    # A rank with no heartbeat failed before the ranks met, so no other rank can have caused that.
    at_fault = [
        rank
        for rank in failed
        if heartbeats[rank] is None or not (_is_bystander(measurements[rank]) or rank in timed_out)
    ]
    if at_fault:
        wrong = sum(measurements[rank].status == Status.WRONG_RESULT for rank in at_fault)
        is_group_fault = wrong > 1 or (wrong == 1 and not computes_own_output)
    elif timed_out:
        hung = _hung_ranks(heartbeats)
        at_fault, is_group_fault = list(hung) or all_ranks, not hung
        timeout_message = measurements[timed_out[0]].message
        for rank in at_fault:
            why = f"{hung.get(rank, '')} {timeout_message}".strip()
            measurements[rank] = _without_value(measurements[rank], Status.TIMEOUT, why)
    else:
        at_fault, is_group_fault = failed or all_ranks, True

    first = measurements[at_fault[0]]
    others = f" and {len(at_fault) - 1} more" if len(at_fault) > 1 else ""
    why = f"{names[at_fault[0]]}{others} ended in {first.status}: {first.message}"
    for rank in all_ranks:
        if rank not in at_fault:
            measurements[rank] = _without_value(measurements[rank], Status.ABORTED, why)
        elif is_group_fault:
            measurements[rank] = measurements[rank].with_flags(GROUP_FAULT)
    return measurements


def _is_bystander(measurement: Measurement) -> bool:
    """Return whether a rank ended only because it was aborted or lost its connection to another."""
    if measurement.status == Status.ABORTED:
        return True
    pattern = LOST_PEER_MESSAGES.get(measurement.status)
    return bool(pattern and pattern.search(measurement.message or ""))


def _hung_ranks(heartbeats: Sequence[Heartbeat | None]) -> dict[int, str]:
    """Find the ranks that the others were waiting for, each with a sentence that says so."""
    known = {rank: heartbeat for rank, heartbeat in enumerate(heartbeats) if heartbeat}
    shortest_silence = min((heartbeat.silent_seconds for heartbeat in known.values()), default=0.0)
    frozen = [
        rank
        for rank, heartbeat in known.items()
        if heartbeat.silent_seconds > shortest_silence + 2 * STALL_SECONDS
    ]
    if frozen:
        return dict.fromkeys(frozen, "This rank froze while the others waited for it.")
    if any(heartbeat.stalled_seconds < STALL_SECONDS for heartbeat in known.values()):
        return {}  # the group was slow, not stuck
    # With NCCL a rank may wait in any line that reads a result, so the count of collectives decides.
    counts = [heartbeat.collectives for heartbeat in known.values()]
    return {
        rank: f"This rank hung ({heartbeat.source_line}) while the others waited for it."
        for rank, heartbeat in known.items()
        if min(counts) == heartbeat.collectives < max(counts) and not heartbeat.is_waiting
    }


def _without_value(measurement: Measurement, status: Status, message: str | None) -> Measurement:
    return replace(
        measurement,
        status=status,
        message=message,
        value=None,
        samples=None,
        uncertainty=None,
        warnings=(),
        metrics={},
    )


def _reconcile_program(attempts: list[Attempt], names: Sequence[str]) -> list[Attempt]:
    """Give every rank of one server or command the same rows, each with its value or the same failure."""
    pattern = max((attempt.measurements for attempt in attempts), key=_named_rows)
    by_rank = [_as_rows_like(pattern, attempt.measurements) for attempt in attempts]
    has_met = [attempt.heartbeat is not None for attempt in attempts]
    by_row = [_reconcile_row(list(ranks), has_met, names) for ranks in zip(*by_rank, strict=True)]
    return [
        replace(attempt, measurements=[ranks[rank] for ranks in by_row])
        for rank, attempt in enumerate(attempts)
    ]


def _named_rows(measurements: list[Measurement]) -> int:
    return sum(measurement.parent_case_id is not None for measurement in measurements)


def _as_rows_like(pattern: list[Measurement], measurements: list[Measurement]) -> list[Measurement]:
    """Repeat a rank's single failure under the name of each row that another rank has."""
    if _named_rows(measurements) == _named_rows(pattern):
        return measurements
    return [
        replace(
            measurements[0],
            case=row.case,
            case_id=row.case_id,
            params=row.params,
            parent_case_id=row.parent_case_id,
        )
        for row in pattern
    ]


def _reconcile_row(ranks: list[Measurement], has_met: list[bool], names: Sequence[str]) -> list[Measurement]:
    """Make the ranks agree on one row. `ranks` has each rank's version of it."""
    if all(rank.is_ok for rank in ranks):
        return _with_totals(ranks, names)
    failed = [number for number, rank in enumerate(ranks) if rank.status not in (Status.OK, Status.ABORTED)]
    # A device is itself at fault if it was lost or taken, or failed its check before the program began.
    at_fault = [number for number in failed if ranks[number].status in NOT_ATTEMPTED or not has_met[number]]
    if failed and ranks[failed[0]].status == Status.UNSUPPORTED:
        return [_failed_as(ranks[failed[0]], rank) for rank in ranks]
    if failed and (not at_fault or ranks[0].status == Status.WRONG_RESULT):
        flags = PROGRAM_FAULT if len(ranks) > 1 else {}
        return [
            rank if number in at_fault else _failed_as(ranks[failed[0]], rank).with_flags(flags)
            for number, rank in enumerate(ranks)
        ]
    why = "Another rank failed."
    if at_fault:
        first = ranks[at_fault[0]]
        why = f"{names[at_fault[0]]} ended in {first.status}: {first.message}"
    aborted = Measurement(status=Status.ABORTED, message=why)
    return [rank if number in at_fault else _failed_as(aborted, rank) for number, rank in enumerate(ranks)]


def _failed_as(cause: Measurement, rank: Measurement) -> Measurement:
    """Give a rank another's failure. It keeps its own flags, which may be of a fault in its device."""
    if rank.status == cause.status != Status.ABORTED:
        return rank
    return replace(
        rank,
        status=cause.status,
        message=cause.message,
        value=None,
        samples=None,
        uncertainty=None,
        energy_j=None,
        metrics=cause.metrics,
    )


def _with_totals(ranks: list[Measurement], names: Sequence[str]) -> list[Measurement]:
    """Charge each row with the energy of all devices, as its value is theirs together."""
    energies = [rank.energy_j for rank in ranks if rank.energy_j is not None]
    powers = [rank.power_w for rank in ranks if rank.power_w is not None]
    energy = sum(energies) if len(energies) == len(ranks) else None
    metrics = {"group_power_w": sum(powers)} if len(powers) == len(ranks) else {}
    contended = [name for name, rank in zip(names, ranks, strict=True) if rank.is_contended]
    flags = {Flag.CONTENDED: f"{contended[0]} was contended."} if contended else {}
    return [
        replace(rank, energy_j=energy, metrics=rank.metrics | metrics).with_flags(flags) for rank in ranks
    ]
