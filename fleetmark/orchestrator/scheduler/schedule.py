"""The order of a run: each node's cases, then the cases that span devices, then the re-test of outliers."""

import asyncio
import contextlib
import gc
import itertools
from collections.abc import Callable, Sequence

from fleetmark.orchestrator.analysis.network.group_history import GroupHistory
from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.model.status import AttemptReason
from fleetmark.orchestrator.scheduler import events, retest
from fleetmark.orchestrator.scheduler.backend import Actors
from fleetmark.orchestrator.scheduler.device_state import DeviceState, Group, by_node
from fleetmark.orchestrator.scheduler.dispatcher import Dispatcher
from fleetmark.orchestrator.scheduler.group_cases import GroupCase
from fleetmark.orchestrator.scheduler.measurer import Assignment, Measurer

TICK_SECONDS = 0.1  # also how soon a request to stop is noticed
# Each waiting device holds many objects. At Python's default of 700, scanning them takes a third of the time.
ALLOCATIONS_PER_COLLECTION = 200_000


class Scheduler:
    def __init__(
        self,
        devices: Sequence[DeviceState],
        cases: Sequence[Case],
        actors: Actors,
        emit: events.Listener,
        read_run: Callable[[], Run],
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        """`read_run` returns all that the run has stored, including what has just been emitted."""
        self._devices = devices
        self._cases = cases
        self._emit = emit
        self._read_run = read_run
        self._should_stop = should_stop
        self._dispatcher = Dispatcher(actors, should_stop)
        self._measurer = Measurer(self._dispatcher, emit)
        is_resume = any(device.attempts for device in devices)
        self._reason = AttemptReason.RESUME if is_resume else AttemptReason.FIRST

    def run(self) -> None:
        """Measure what is missing, and return when that is done or `should_stop` says so."""
        thresholds = gc.get_threshold()
        gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
        try:
            asyncio.run(self._run_until_stopped())
        finally:
            gc.set_threshold(*thresholds)

    async def _run_until_stopped(self) -> None:
        work = asyncio.gather(*(self._run_section(section) for section in self._sections()))
        try:
            while not work.done() and not self._should_stop():
                await asyncio.wait([work], timeout=TICK_SECONDS)
                self._emit(events.Tick())
        finally:
            work.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await work

    def _sections(self) -> list[list[DeviceState]]:
        """Split the fleet into sections that share no pool and no node, and so can end on their own."""
        if any(case.group for case in self._cases):  # those need the network to themselves
            return [list(self._devices)]
        sections: list[set[str]] = []
        for node in by_node(self._devices):
            pools = {device.info.pool for device in node}
            apart = [section for section in sections if section.isdisjoint(pools)]
            joined = pools.union(*(section for section in sections if section not in apart))
            sections = [*apart, joined]
        return [[device for device in self._devices if device.info.pool in pools] for pools in sections]

    async def _run_section(self, devices: list[DeviceState]) -> None:
        await asyncio.gather(*(self._run_node(node) for node in by_node(devices)))
        await self._run_group_cases(devices)
        await self._retest_outliers(devices)
        # Release after the re-test, or an autoscaler would remove a node that finished early.
        self._dispatcher.release(devices)

    async def _run_node(self, node: Group) -> None:
        """Take one node through the cases for single devices, at its own pace."""
        # Reserve them all at once, because Ray grants a node's GPUs in any order.
        await self._dispatcher.reserve(
            device
            for device in node
            if any(device.needs(case) and not device.refusal_of(case) for case in self._cases)
        )
        for case in self._cases:
            if not case.group:
                waiting = [device for device in node if device.needs(case)]
                await self._measure_singly(case, node, waiting, self._reason)

    async def _measure_singly(
        self, case: Case, node: Group, waiting: Sequence[DeviceState], reason: AttemptReason
    ) -> None:
        """Measure each waiting device of one node as a group of one, all together or in turn."""
        groups = [(device,) for device in waiting]
        if case.limits.node_load == "alone":
            for group in groups:
                await self._measurer.measure(Assignment(case, [group], reason))
        elif groups:
            # A re-test and a resume must see the same load as a first attempt.
            others = [device for device in node if device not in waiting]
            load = [(device,) for device in others if device.is_selected]
            await self._measurer.measure(Assignment(case, groups, reason, load, len(others) - len(load)))

    async def _run_group_cases(self, devices: list[DeviceState]) -> None:
        if group_cases := [case for case in self._cases if case.group]:
            stored = self._read_run().measurements
            for case in group_cases:
                history = GroupHistory(stored, case.case_id)
                groups = GroupCase(
                    case, history, self._reason, self._dispatcher, self._measurer, self._emit, self._read_run
                )
                await groups.measure(devices)

    async def _retest_outliers(self, devices: list[DeviceState]) -> None:
        pools = retest.pools_with_peers([device.info for device in devices])
        if not pools:
            return
        run = self._read_run()
        outliers = retest.outliers_to_retest(run, pools)
        retests = {node: retest.on_node(node, self._cases, outliers) for node in by_node(devices)}
        spanning = [one for case in self._cases for one in retest.across_nodes(run, devices, case, outliers)]
        count = sum(len(suspects) for _, suspects in itertools.chain(*retests.values()))
        if count := count + sum(len(group) for one in spanning for group in one.groups):
            self._emit(events.RetestStarted(count))
            await asyncio.gather(*(self._retest_node(node, listed) for node, listed in retests.items()))
        for assignment in spanning:
            await self._measurer.measure(assignment)
            self._emit(events.Completed(sum(map(len, assignment.groups))))

    async def _retest_node(self, node: Group, retests: list[tuple[Case, Group]]) -> None:
        for case, suspects in retests:
            if case.group:
                await self._measurer.measure(Assignment(case, [suspects], AttemptReason.RETEST))
                self._emit(events.Completed(len(suspects)))
            else:
                await self._measure_singly(case, node, suspects, AttemptReason.RETEST)
