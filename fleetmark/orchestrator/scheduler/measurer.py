"""Takes groups of devices through one case, with its retries and ceilings, and emits the results."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.case import Address, Case
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.measurement import Attempt, Measurement, TelemetryPoint, failure
from fleetmark.orchestrator.model.status import AttemptReason, Status
from fleetmark.orchestrator.scheduler import events, rank_failures
from fleetmark.orchestrator.scheduler.ceilings import Ceilings
from fleetmark.orchestrator.scheduler.device_state import DeviceState, Group
from fleetmark.orchestrator.scheduler.dispatcher import Dispatcher
from fleetmark.orchestrator.scheduler.labels import label_attempt, label_windows

UNNUMBERED = 0  # the attempt of a device that ran only as load, and so has no measurement


@dataclass(frozen=True)
class Assignment:
    """One case, and the groups that run it at the same time."""

    case: Case
    groups: Sequence[Group]
    reason: AttemptReason
    # Groups that run only so that the node is as loaded as usual. Their times are not stored.
    load_groups: Sequence[Group] = ()
    idle_devices: int = 0  # of the node, which would have run too had they not been done with the case
    round_number: int | None = None  # for a case of pairs of nodes, which round of pairings this is
    is_ceiling: bool = False


@dataclass(frozen=True)
class _Try:
    """One start of an assignment: its first, or a retry."""

    assignment: Assignment
    retries_made: int
    running_by_node: Counter[str]  # how many devices take part on each node


class Measurer:
    """Measures assignments for the scheduler, the group cases, the ceilings and the selftest."""

    def __init__(self, dispatcher: Dispatcher, emit: events.Listener, with_ceilings: bool = True) -> None:
        self._dispatcher = dispatcher
        self._emit = emit
        self._ceilings = Ceilings(self._measure_ceiling) if with_ceilings else None
        # The number of each group's last attempt, by case id and group id. A single device's is in its state.
        self.group_attempts: Counter[tuple[str, str]] = Counter()

    async def measure(self, assignment: Assignment) -> dict[Group, list[Measurement]]:
        """Run the case until no group needs a retry. Returns each group's last measurements.

        While one group retries, the others run again beside it, so that the load stays the same.
        """
        case, all_groups = assignment.case, [*assignment.groups, *assignment.load_groups]
        results: dict[Group, list[Measurement]] = {}
        for retries_made in itertools.count():
            await self._dispatcher.reserve(d for d in itertools.chain(*all_groups) if not d.refusal_of(case))
            running = [group for group in all_groups if all(device.can_run(case) for device in group)]
            on_nodes = Counter(device.info.node_id for group in running for device in group)
            this_try = _Try(assignment, retries_made, on_nodes)
            for group in assignment.groups:
                if group not in results and group not in running:
                    results[group] = self._record_refusal(group, this_try)
            pending = {group for group in assignment.groups if group not in results}
            if not pending:
                break
            addresses = await self._prepare(running, case)
            outcomes = await asyncio.gather(
                *(
                    self._attempt(group, this_try, address)
                    if group in pending
                    else self._run_as_load(group, this_try, address)
                    for group, address in zip(running, addresses, strict=True)
                )
            )
            for group, measurements in zip(running, outcomes, strict=True):
                if measurements:  # a group has none if it ran as load, or is to be retried
                    results[group] = measurements
            if len(results) == len(assignment.groups):
                break
        return results

    def record_extra_row(
        self, device: DeviceState, case: Case, outcome: Measurement, reason: AttemptReason
    ) -> None:
        """Store a row outside the retry loop: of a device that has no group, or of a ceiling's fault."""
        device.attempts[case.case_id] += 1
        attempt = Attempt([replace(outcome, attempt_reason=reason)])
        self._emit(events.Measured(label_attempt(attempt, device.info, case, device.attempts[case.case_id])))

    async def _prepare(self, groups: list[Group], case: Case) -> list[Address | None]:
        if len(groups) == 1 and not case.group:  # a single device needs no synchronised start
            return [None]
        return await asyncio.gather(*(self._dispatcher.prepare(group, case) for group in groups))

    async def _attempt(
        self, group: Group, this_try: _Try, rendezvous: Address | None
    ) -> list[Measurement] | None:
        """Make and record one attempt. Returns its measurements, or None if it is to be retried."""
        assignment, case = this_try.assignment, this_try.assignment.case

        def on_windows(device: DeviceState, windows: list[TelemetryPoint]) -> None:
            number = device.attempts[case.case_id] + 1
            self._emit(events.BurnInAdvanced(label_windows(windows, device.info, case, number)))

        attempts = await self._dispatcher.run(group, case, rendezvous, on_windows)
        attempts = rank_failures.reconcile(attempts, [device.info for device in group], case)
        will_retry = _should_retry(
            [measurement for attempt in attempts for measurement in attempt.measurements],
            lost_an_actor=any(not device.is_reserved and not device.refusal for device in group),
            retries_made=this_try.retries_made,
            retries_allowed=case.limits.retries,
        )
        if self._ceilings and not assignment.is_ceiling:
            attempts = [
                await self._ceilings.add_shares(device, case, attempt)
                for device, attempt in zip(group, attempts, strict=True)
            ]
        measurements = self._record(group, attempts, this_try, will_retry)
        return None if will_retry else measurements

    async def _run_as_load(self, group: Group, this_try: _Try, rendezvous: Address | None) -> None:
        """Run a group only for its load, and record the attempt only if it shows a fault."""
        case = this_try.assignment.case
        attempts = await self._dispatcher.run(group, case, rendezvous, lambda *_: None)
        attempts = rank_failures.reconcile(attempts, [device.info for device in group], case)
        if any(_shows_fault(measurement) for attempt in attempts for measurement in attempt.measurements):
            self._emit(events.Measured(self._labelled(group, attempts, this_try)))
        else:
            for device, attempt in zip(group, attempts, strict=True):
                self._emit_health(label_attempt(attempt, device.info, case, UNNUMBERED))

    def _emit_health(self, labelled: Attempt) -> None:
        if labelled.health:
            self._emit(events.HealthRead(labelled.health))

    async def _measure_ceiling(self, device: DeviceState, case: Case) -> Measurement:
        results = await self.measure(Assignment(case, [(device,)], AttemptReason.FIRST, is_ceiling=True))
        return results[(device,)][0]

    def _record_refusal(self, group: Group, this_try: _Try) -> list[Measurement]:
        """Record that a device of the group could not be reserved, or can't run the case."""
        assignment, case = this_try.assignment, this_try.assignment.case
        attempts = [Attempt([device.refusal_of(case) or failure(Status.ABORTED, "")]) for device in group]
        attempts = rank_failures.reconcile(attempts, [device.info for device in group], case)
        is_missed_retest = assignment.reason == AttemptReason.RETEST and this_try.retries_made == 0
        is_plain_case = not (case.group or assignment.is_ceiling or is_missed_retest)
        if is_plain_case and group[0].has_row(case):
            # Keep its last row, so that each resume doesn't add another refusal.
            self._emit(events.Completed(1))
            return attempts[0].measurements
        return self._record(group, attempts, this_try, will_retry=False)

    def _record(
        self, group: Group, attempts: list[Attempt], this_try: _Try, will_retry: bool
    ) -> list[Measurement]:
        """Emit an attempt, and return its measurements as they are stored."""
        assignment = this_try.assignment
        labelled = self._labelled(group, attempts, this_try)
        if assignment.is_ceiling:
            (measurement,) = labelled.measurements
            self._emit(events.CeilingMeasured(measurement))
            if _shows_fault(measurement):  # a fault counts wherever it was seen
                self.record_extra_row(group[0], assignment.case, measurement, assignment.reason)
            return labelled.measurements
        if not will_retry and not assignment.case.group:  # a group case is complete only after all its groups
            self._emit(events.Completed(1))
        self._emit(events.Measured(labelled, will_retry))
        return labelled.measurements

    def _labelled(self, group: Group, attempts: list[Attempt], this_try: _Try) -> Attempt:
        """Number the attempt, say in each record who made it and how, and join the ranks' records."""
        assignment, case = this_try.assignment, this_try.assignment.case
        group_id = identity.group_id(device.id for device in group) if case.group else None
        number = self._next_number(group, group_id, assignment)
        joined = Attempt([])
        for rank, (device, attempt) in enumerate(zip(group, attempts, strict=True)):
            running = this_try.running_by_node[device.info.node_id]
            # What a ceiling's neighbours do meanwhile is not known.
            peers = running - 1 if running and not assignment.is_ceiling else None
            measurements = [
                replace(
                    _with_load_flag(measurement, assignment.idle_devices),
                    attempt_reason=_attempt_reason(assignment.reason, this_try.retries_made),
                    node_peers=None if measurement == device.refusal_of(case) else peers,
                    group_id=group_id,
                    group_rank=rank if case.group else None,
                    group_size=len(group) if case.group else None,
                    group_round=assignment.round_number,
                )
                for measurement in attempt.measurements
            ]
            labelled = label_attempt(replace(attempt, measurements=measurements), device.info, case, number)
            joined.measurements.extend(labelled.measurements)
            joined.telemetry.extend(labelled.telemetry)
            joined.layers.extend(labelled.layers)
            self._emit_health(labelled)
        return joined

    def _next_number(self, group: Group, group_id: str | None, assignment: Assignment) -> int:
        case_id = assignment.case.case_id
        if group_id is None:
            counter = group[0].ceiling_attempts if assignment.is_ceiling else group[0].attempts
            counter[case_id] += 1
            return counter[case_id]
        self.group_attempts[case_id, group_id] += 1
        number = self.group_attempts[case_id, group_id]
        for device in group:
            device.attempts[case_id] = max(device.attempts[case_id], number)
        return number


def _shows_fault(measurement: Measurement) -> bool:
    """Return whether a measurement must be stored even if it ran only as load or as a ceiling."""
    return measurement.status == Status.WRONG_RESULT or Flag.FELL_OFF in measurement.warnings


def _with_load_flag(measurement: Measurement, idle_devices: int) -> Measurement:
    if not idle_devices or not measurement.is_ok:
        return measurement
    why = f"Resumed while {idle_devices} of the node's devices were idle, having finished this case."
    return measurement.with_flags({Flag.LIGHT_LOAD: why})


def _should_retry(
    measurements: Sequence[Measurement], lost_an_actor: bool, retries_made: int, retries_allowed: int
) -> bool:
    """Decide whether to repeat the attempt that gave these measurements."""
    if retries_made >= retries_allowed:
        return False
    # Another program can explain a slow result, but never a wrong one.
    if any(measurement.status == Status.WRONG_RESULT for measurement in measurements):
        return False
    if lost_an_actor:
        # Retry only once, because the case itself may be what kills the actor.
        return retries_made == 0
    return any(measurement.is_contended for measurement in measurements)


def _attempt_reason(first_reason: AttemptReason, retries_made: int) -> AttemptReason:
    """Return the reason to store with an attempt, given the reason for the first of its series."""
    # A repeated re-test is still a re-test. As a `retry`, its result would be re-tested by every resume.
    if retries_made == 0 or first_reason == AttemptReason.RETEST:
        return first_reason
    return AttemptReason.RETRY
