"""Forms the groups of a case that spans devices: each node, so many nodes, each pool, or rounds of pairs."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.network import gpu_pairs
from fleetmark.orchestrator.analysis.network.group_history import GroupHistory
from fleetmark.orchestrator.analysis.network.links import Link, Pair, node_name, pair_of
from fleetmark.orchestrator.analysis.network.racks import Layout
from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.measurement import Measurement, failure
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.model.status import NOT_ATTEMPTED, AttemptReason, Status
from fleetmark.orchestrator.scheduler import events, growing, pairing
from fleetmark.orchestrator.scheduler.device_state import (
    DeviceState,
    Group,
    by_node,
    by_pool,
    by_pool_and_node,
)
from fleetmark.orchestrator.scheduler.dispatcher import Dispatcher
from fleetmark.orchestrator.scheduler.measurer import Assignment, Measurer

NO_PARTNER = {
    "node": "This node has no other device of the pool.",
    "gpu_pairs": "This node has no other device of the pool.",
    "pairs": "No other node of the pool has as many devices as this one.",
    "pool": "The pool has no other device.",
}
TOO_FEW_NODES = "The pool has too few nodes with as many devices as this one."


@dataclass
class GroupCase:
    case: Case
    history: GroupHistory  # what earlier drivers measured of this case
    reason: AttemptReason
    dispatcher: Dispatcher
    measurer: Measurer
    emit: events.Listener
    read_run: Callable[[], Run]

    async def measure(self, devices: Sequence[DeviceState]) -> None:
        """Measure the case in every group that lacks it."""
        for group_id, number in self.history.attempts.items():
            self.measurer.group_attempts[self.case.case_id, group_id] = number
        devices = [device for device in devices if self.case.is_for(device.info.pool)]
        if self.case.group == "node":
            await asyncio.gather(*(self._measure_together(node) for node in by_pool_and_node(devices)))
        elif self.case.group == "gpu_pairs":
            await asyncio.gather(*(self._measure_gpu_pairs(node) for node in by_pool_and_node(devices)))
            await self._retest_gpu_pairs(devices)
        else:
            for pool in by_pool(devices):  # one at a time, as pools may share the network
                if self.case.group == "pool":
                    await self._measure_together(pool)
                elif self.case.nodes:
                    await self._measure_groups_of_nodes(pool, self.case.nodes)
                else:
                    await self._measure_pairs(pool)
        self.emit(events.Completed(sum(device.needs(self.case) for device in devices)))

    async def _measure_together(self, members: Group) -> None:
        """Measure the usable members as one group."""
        if not any(device.needs(self.case) for device in members):
            return
        usable = await self._reserve_usable(members)
        # A program is written for all of its node's devices, even if that is only one.
        needed = len(members) if self.case.is_one_program_per_node else 2
        if len(usable) < needed:
            self._record_no_partner(usable, had_partners=len(members) > 1)
        elif any(device.needs(self.case) for device in usable):
            await self.measurer.measure(Assignment(self.case, [usable], self.reason))

    async def _measure_groups_of_nodes(self, pool: Group, size: int) -> None:
        """Measure all groups of `size` nodes at once, then those left over, with borrowed partners."""
        if not any(device.needs(self.case) for device in pool):
            return
        for nodes in await self._like_nodes(pool, at_least=size):
            parts, left_over = growing.cut(nodes, size)
            groups = [tuple(itertools.chain(*part)) for part in parts]
            waiting = [group for group in groups if any(device.needs(self.case) for device in group)]
            done = [group for group in groups if group not in waiting]  # a resume loads the network as much
            results = await self.measurer.measure(Assignment(self.case, waiting, self.reason, done))
            if any(device.needs(self.case) for device in itertools.chain(*left_over)):
                failed = {
                    device for group, ranks in results.items() if not ranks[0].is_ok for device in group
                }
                racks = {node[0].info.rack for node in left_over}
                partners = sorted(
                    itertools.chain(*parts),
                    key=lambda node: (node[0] in failed, node[0].info.rack not in racks),
                )
                last = tuple(itertools.chain(*[*left_over, *partners][:size]))
                await self.measurer.measure(Assignment(self.case, [last], self.reason))

    async def _like_nodes(self, pool: Group, at_least: int) -> list[list[Group]]:
        """Sort a pool's nodes by their number of usable devices. Where too few are alike, record that."""
        nodes_by_size = defaultdict(list)
        for node in by_node(await self._reserve_usable(pool)):
            nodes_by_size[len(node)].append(node)
        planned_sizes = {node[0].info.node_id: len(node) for node in by_node(pool)}
        for node in itertools.chain(*(nodes for nodes in nodes_by_size.values() if len(nodes) < at_least)):
            planned_alike = list(planned_sizes.values()).count(planned_sizes[node[0].info.node_id])
            self._record_no_partner(node, had_partners=planned_alike >= at_least)
        return [nodes for nodes in nodes_by_size.values() if len(nodes) >= at_least]

    async def _measure_gpu_pairs(self, members: Group) -> None:
        """Measure every pair of a node's usable GPUs, in rounds in which no GPU is in two pairs."""
        usable = await self._reserve_usable(members)
        if len(usable) == 1:
            self._record_no_partner(usable, had_partners=len(members) > 1)
            return
        links = self.history.gpu_links(device.id for device in usable)
        # By position, so that on like nodes the same pairs share a round, and with it a PCIe switch.
        by_position = {f"{position:03}": device for position, device in enumerate(usable)}
        for number, positions in enumerate(pairing.tournament(list(by_position), len(usable)), start=1):
            given_up = pairing.nodes_that_never_work(links)
            groups = [
                (first, second)
                for first, second in ((by_position[a], by_position[b]) for a, b in positions)
                if pair_of(first.id, second.id) not in links and given_up.isdisjoint((first.id, second.id))
            ]
            if groups:
                assignment = Assignment(self.case, groups, self.reason, round_number=number)
                for ranks in (await self.measurer.measure(assignment)).values():
                    link = Link.of(ranks)
                    links[pair_of(*link.pair)] = link

    async def _retest_gpu_pairs(self, devices: Sequence[DeviceState]) -> None:
        """Measure each slow pair once more, alone on its node, so that no other pair can be the cause."""
        by_id = {device.id: device for device in devices if device.is_selected}

        async def retest(mesh: gpu_pairs.GpuMesh) -> None:
            for pair in mesh.slow_pairs:
                if not mesh.links[pair].is_retest and all(gpu in by_id for gpu in pair):
                    group = tuple(by_id[gpu] for gpu in mesh.gpus if gpu in pair)
                    await self.measurer.measure(Assignment(self.case, [group], AttemptReason.RETEST))

        meshes = gpu_pairs.judged_meshes([self.read_run()])
        await asyncio.gather(*(retest(mesh) for mesh in meshes if mesh.case_id == self.case.case_id))

    async def _measure_pairs(self, pool: Group) -> None:
        """Pair each node with others that have as many usable devices."""
        for nodes in await self._like_nodes(pool, at_least=2):
            named = {node_name(device.id for device in node): node for node in nodes}
            await self._measure_rounds(named, self.history.links(pool[0].info.pool, 2 * len(nodes[0])))

    async def _measure_rounds(self, nodes: dict[str, Group], links: dict[Pair, Link]) -> None:
        """Measure round after round. Each result goes into `links`, from which the next round is chosen."""
        hosts = {name: str(node[0].info.host) for name, node in nodes.items()}
        layout = Layout(hosts, {name: node[0].info.rack for name, node in nodes.items()})
        rounds = pairing.rounds(layout, links, self.case.limits.pairing == "exhaustive")
        for number, (pairs, is_retest) in enumerate(rounds, start=self.history.rounds + 1):
            self.emit(events.RoundStarted(self.case.label, number, len(pairs), is_retest))
            reason = AttemptReason.RETEST if is_retest else self.reason
            results = await asyncio.gather(
                *(self._measure_pair(nodes[first] + nodes[second], reason, number) for first, second in pairs)
            )
            if all(ranks[0].status == Status.UNSUPPORTED for ranks in results):
                unsupported = failure(Status.UNSUPPORTED, results[0][0].message or "")
                for device in itertools.chain(*nodes.values()):
                    self._record_if_missing(device, unsupported)  # a node that sat this round out
                return
            for ranks in results:
                link = Link.of(ranks)
                tells_nothing = all(rank.status in NOT_ATTEMPTED or rank.is_contended for rank in ranks)
                if not tells_nothing or link.pair not in links:  # the same rule as for stored attempts
                    links[link.pair] = link

    async def _measure_pair(self, group: Group, reason: AttemptReason, number: int) -> list[Measurement]:
        results = await self.measurer.measure(Assignment(self.case, [group], reason, round_number=number))
        return results[group]

    async def _reserve_usable(self, members: Group) -> Group:
        """Reserve the members, and return those that can take part, node by node."""
        selected = [device for device in members if device.is_selected]
        await self.dispatcher.reserve(device for device in selected if not device.refusal_of(self.case))
        for device in selected:
            if refusal := device.refusal_of(self.case):
                self._record_if_missing(device, refusal)
        return tuple(device for node in by_node(selected) for device in node if device.can_run(self.case))

    def _record_no_partner(self, devices: Group, had_partners: bool) -> None:
        """Record `unsupported` if the plan has no partner, and else `aborted`, which a resume retries."""
        for device in devices:
            if had_partners:
                why = "The other devices that this case needs can't be used."
                self._record_if_missing(device, failure(Status.ABORTED, why))
            elif device.needs(self.case):
                outcome = failure(Status.UNSUPPORTED, NO_PARTNER.get(self.case.group or "", TOO_FEW_NODES))
                self.measurer.record_extra_row(device, self.case, outcome, self.reason)

    def _record_if_missing(self, device: DeviceState, outcome: Measurement) -> None:
        if not device.has_row(self.case):
            self.measurer.record_extra_row(device, self.case, outcome, self.reason)
