"""Works out how a pool's throughput grows with its nodes, on the cases that differ only in size."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fleetmark.orchestrator.analysis.compare import case_facts
from fleetmark.orchestrator.analysis.compare.case_facts import facts_of, is_imported, parameter_of
from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.record.group_sizes import IN_LABEL
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.flags import Flag

Curves = dict[str, list[PoolResult]]  # of one piece of work: each pool's results, the smallest first


def with_efficiencies(results: Sequence[PoolResult]) -> list[PoolResult]:
    """Add each system's nodes and rate, and its rate over that of as many single nodes."""
    sized = [_sized(result) for result in results]
    series = defaultdict(list)
    for at, one in enumerate(sized):
        if one.nodes and one.group_rate and Flag.CONTENDED not in one.warnings:
            conditions = one.workload_version, one.implementation, case_facts.without_ranks(one.variant)
            node = gpus_of(one) / one.nodes  # so one of a node's several devices is no base for that node
            series[one.pool, _work(one), case_facts.rate_unit_of(one), conditions, node].append(at)
    for members in series.values():
        rates = {at: (sized[at].group_rate or 0) / (sized[at].nodes or 1) for at in members}
        bases = [rates[at] for at in members if sized[at].nodes == 1]
        if 0 < len(bases) < len(members):
            for at in members:
                sized[at] = replace(sized[at], scaling_efficiency=rates[at] / bases[0])
    return sized


def curves(results: Iterable[PoolResult]) -> dict[str, Curves]:
    """Gather, by its label without the size, the work that was measured at growing sizes."""
    works: dict[str, Curves] = defaultdict(lambda: defaultdict(list))
    for result in filter(_has_size, results):
        works[_work(result)][result.pool].append(result)
    lines = [(work, own) for work, pools in works.items() for own in pools.values()]
    counting = {one.workload for _, own in lines for one in own if one.group_rate}
    growing = {work for work, own in lines if own[0].workload in counting and _is_curve(own)}
    return {
        work: {pool: sorted(own, key=lambda one: gpus_of(one) or math.inf) for pool, own in pools.items()}
        for work, pools in works.items()
        if work in growing
    }


def _is_curve(own: Sequence[PoolResult]) -> bool:
    """Say whether a pool's results have a scaling efficiency, or are of training that we measured."""
    is_training = bool(case_facts.TRAINING.search(own[0].case)) and not is_imported(own[0])
    return is_training or any(one.scaling_efficiency for one in own)


def gpus_of(result: PoolResult) -> int:
    """Return the size of the system, for a result of `curves`. It is 0 if no group could be formed."""
    if is_imported(result):
        return case_facts.stated(result, "gpus")
    return result.group_size or int("group=device" in facts_of(result))


def _has_size(result: PoolResult) -> bool:
    if is_imported(result):
        return "gpus=" in result.case and case_facts.stated(result, "gpus") > 0
    return "group=" in result.case and "group" in map(parameter_of, facts_of(result))


def _work(result: PoolResult) -> str:
    sizes = ("gpus", "nodes") if is_imported(result) else ("group",)
    return " ".join([result.workload, *(one for one in facts_of(result) if parameter_of(one) not in sizes)])


def _sized(result: PoolResult) -> PoolResult:
    if not _has_size(result) or not case_facts.adds_up(case_facts.rate_unit_of(result) or "items/s"):
        return result
    gpus, nodes, rate = gpus_of(result), result.nodes, result.rate
    if result.higher_is_better and result.value and case_facts.rate_unit_of(result):
        rate = result.value * units.base(result.unit or "").size
    if is_imported(result):
        whole, rest = divmod(gpus, case_facts.imported_gpus_per_host(result, gpus))
        nodes = nodes or (None if rest else whole)
    elif "group=device" in facts_of(result):
        nodes = 1
    elif rate and result.counts_per_rank:
        rate *= gpus
    elif not gpus and (named := re.search(IN_LABEL, result.case)):
        nodes = int(named[1])
    return replace(result, nodes=nodes, group_rate=rate)
