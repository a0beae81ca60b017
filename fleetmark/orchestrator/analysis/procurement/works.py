"""Sorts the pools' cases into pieces of work, and works out each case's rate per GPU.

Cases that differ only in a setting, such as the batch size, are ways to do one piece of work. Each pool is
free to use its best. Cases that differ in anything else, such as the prompt's length, are different work.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fleetmark.orchestrator.analysis.compare import case_facts
from fleetmark.orchestrator.analysis.compare.case_facts import (
    NOT_ITEMS,
    STEPS,
    facts_of,
    is_imported,
    parameter_of,
    rate_unit_of,
)
from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.procurement.delivery import Delivery
from fleetmark.orchestrator.analysis.record.comparability import CaseKey
from fleetmark.orchestrator.analysis.statistics.arrays import Values
from fleetmark.orchestrator.model import name_matching, units
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.flags import Effect, Flag, with_effect
from fleetmark.orchestrator.model.formatting import listed
from fleetmark.orchestrator.model.gpus import names
from fleetmark.orchestrator.model.measurement import PASS_UNIT

# The parameters that are settings. A size is one only where the work of GPUs adds up.
ENGINE = re.compile(r"engine|framework|backend|runtime")
SETTING = re.compile(
    rf"(\w+_)?(batch(_?size)?|concurrency|threads|{ENGINE.pattern})"
    r"|bs|conc|users|streams|concurrent_\w+|request_rate|max_num_seqs|implementation|algo|deployment"
)
STRATEGY = re.compile("strategy")  # of training, such as DDP or FSDP
SIZE = re.compile(r"gpus|nodes|group|[tped]p|(tensor|pipeline|expert|data)_parallel(_size)?")
# Each of these tests one part of a device.
PROBES = {
    *("memcpy", "gemm", "launch_latency", "local", "adjust_contrast", "requantize", "memory_test"),
    *("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv"),
}
# An imported pool with such a name may be of whole machines.
MACHINE = re.compile(r"\b(dgx(?! spark)|node|system|server(?! edition))\b|\b\d+ ?x ?\d+\s", re.IGNORECASE)


@dataclass(frozen=True)
class Work:
    """What pools are compared on."""

    workload: str  # in lower case, as are the facts
    facts: frozenset[str]  # the parts of a label that are no settings, such as `phase=decode`
    unit: str | None  # of its rate, such as tokens/s; None if it has only a time or a count
    conditions: tuple[str, ...]  # what else its cases must agree on
    label: str = field(compare=False)
    is_probe: bool = field(compare=False)
    is_training: bool = field(default=False, compare=False)  # so that a job can't be split among systems

    @property
    def counts_items(self) -> bool:
        return self.unit is not None and self.unit not in NOT_ITEMS


@dataclass(frozen=True, kw_only=True, eq=False)
class Option:
    """One way for a pool to do a piece of work: a case, on systems of some size."""

    delivery: Delivery
    work: Work
    rates: Values  # of each device, per GPU; 0 if it failed, and NaN if its figure has no inverse
    gpus: int  # of one system
    gpus_per_host: int
    is_size_unclear: bool = False

    @property
    def result(self) -> PoolResult:
        return self.delivery.result

    @cached_property
    def rate(self) -> float:
        """Return the mean over the devices, or NaN if none got to try."""
        return float(self.rates.mean()) if len(self.rates) else math.nan

    @property
    def qualifies(self) -> bool:
        return self.rate > 0

    def at_slowest_system(self) -> "Option":
        """Return the option at the pace of its slowest working system, as one job may be given that one."""
        working = self.rates[self.rates > 0]
        return replace(self, rates=self.rates * (working.min() / working.mean())) if len(working) else self

    @property
    def watts(self) -> float | None:
        """Return one GPU's measured power. An imported system's is not used, as it may be a total."""
        return None if self.gpus > 1 and is_imported(self.result) else self.result.power_w

    @property
    def host_flag(self) -> Flag | None:
        """Return a flag by which the host may have limited the figure, so that the GPU may do more."""
        return next(
            (flag for flag in with_effect(Effect.TIMES_THE_HOST) if flag in self.result.warnings), None
        )

    @property
    def settings(self) -> list[str]:
        """Return the parts of the case's label that the work's lacks."""
        return [fact for fact in facts_of(self.result) if fact.lower() not in self.work.facts]

    @property
    def tuning(self) -> frozenset[str]:
        """Return the settings that any pool could have been given. A system's size is not one."""
        return frozenset(fact.lower() for fact in self.settings if not SIZE.fullmatch(parameter_of(fact)))


Options = Mapping[Work, Mapping[str, Sequence[Option]]]  # by work and pool


def options_of(deliveries: Sequence[Delivery]) -> list[Option]:
    """Return an option for each delivery of a speed. An imported one joins the measured work of its label."""
    passes = {delivery.result.key for delivery in deliveries if delivery.result.unit == PASS_UNIT}
    deliveries = [delivery for delivery in deliveries if delivery.result.key not in passes]
    examples: dict[CaseKey, PoolResult] = {}  # a result with a figure, and if possible with items
    for result in (delivery.result for delivery in deliveries if delivery.result.value is not None):
        if result.key not in examples or rate_unit_of(result) not in (None, *NOT_ITEMS):
            examples[result.key] = result
    programs = _programs([delivery.result for delivery in deliveries])
    works = {key: _work(result, programs[key]) for key, result in examples.items()}
    measured: dict[tuple[str, frozenset[str]], list[PoolResult]] = defaultdict(list)
    for key, work in works.items():
        if not is_imported(examples[key]):
            measured[work.workload, work.facts].append(examples[key])

    options = []
    for delivery in deliveries:
        result = delivery.result
        if result.key not in works:
            works[result.key] = _work_of_failure(result, examples.values(), works, programs[result.key])
        work, scale = works[result.key], _scale(result, examples.get(result.key, result))
        if is_imported(result):
            alike = [*measured.get((work.workload, work.facts), ())]
            alike += measured.get((work.workload, _work_facts(result, "items/s")), ())
            work, scale = _as_measured(result, alike, works) or (work, scale)
        gpus, per_host, is_clear = _system(delivery)
        rates = delivery.speeds * scale / (1 if result.counts_per_rank else gpus)
        options.append(
            Option(
                delivery=delivery,
                work=work,
                rates=rates,
                gpus=gpus,
                gpus_per_host=per_host,
                is_size_unclear=not is_clear,
            )
        )
    training = {option.work for option in options if case_facts.is_training(option.result)}
    return _with_distinct_labels(
        [
            replace(one, work=replace(one.work, is_training=True)) if one.work in training else one
            for one in options
        ]
    )


def by_work_and_pool(options: Iterable[Option]) -> Options:
    """Group the options. Where a pool has both measured and imported ones, the measured ones count."""
    grouped: dict[Work, dict[str, list[Option]]] = {}
    for option in options:
        grouped.setdefault(option.work, {}).setdefault(option.result.pool, []).append(option)
    return {
        work: {
            pool: [one for one in own if not is_imported(one.result)] or own for pool, own in pools.items()
        }
        for work, pools in grouped.items()
    }


def refuse_unclear_sizes(options: Iterable[Option]) -> None:
    """Raise InputError if a price could be wrong by as many times as a machine has GPUs."""
    if pools := listed(option.result.pool for option in options if option.is_size_unclear):
        raise InputError(
            f"A figure of {pools} may be of one GPU or of a whole machine. Import it again with "
            "`--set gpus=N`, or with a pool that is named after the card alone."
        )


def is_unnamed_probe(work: Work, patterns: Collection[str]) -> bool:
    """Say whether a piece of work is a probe whose workload no pattern of `--case` names."""
    stems = (pattern.partition("[")[0] for pattern in patterns)
    return work.is_probe and not any(
        work.workload in stem.lower() or (stem.strip("*") and name_matching.matches(stem, work.workload))
        for stem in stems
    )


def _work_facts(result: PoolResult, unit: str | None) -> frozenset[str]:
    """Return the facts that tell the work. Only a rate of like things lets settings be compared."""
    settings = [SETTING, SIZE, *([STRATEGY] if case_facts.TRAINING.search(result.case) else [])]
    if unit is None or STEPS.fullmatch(unit):
        settings = [ENGINE] if unit else []
    elif unit in NOT_ITEMS and unit != "flop/s":  # a link's rate is not the sum of its GPUs'
        settings = [SETTING]
    return frozenset(
        fact.lower()
        for fact in facts_of(result)
        if not any(pattern.fullmatch(parameter_of(fact)) for pattern in settings)
        or (parameter_of(fact) == "nodes" and not case_facts.stated(result, "gpus"))  # of a graph, perhaps
    )


def _work(result: PoolResult, program: str) -> Work:
    unit, variant = rate_unit_of(result), result.variant or ""
    facts = _work_facts(result, unit)
    shown = ",".join(fact for fact in facts_of(result) if fact.lower() in facts)
    if case_facts.adds_up(unit):
        variant = case_facts.without_ranks(variant)
    names_engine = unit and any(ENGINE.search(parameter_of(fact)) for fact in facts_of(result))
    conditions = (
        "" if names_engine and not is_imported(result) else result.implementation or "",
        f"v{result.workload_version}" if result.workload_version else "",
        variant,
        result.node_load or "",
        program if unit else f"#{result.case_id[:6]}",
    )
    # Each of SuperBench's cases has a `metric`, and only its models count items.
    is_micro = unit in NOT_ITEMS or (unit is None and "metric" in map(parameter_of, facts))
    is_probe = result.workload.lower() in PROBES or (is_imported(result) and is_micro)
    label = f"{result.workload}[{shown}]" if shown else result.workload
    if len(facts) == len(facts_of(result)):
        label = result.case
    return Work(result.workload.lower(), facts, unit, conditions, label, is_probe)


def _programs(results: Sequence[PoolResult]) -> dict[CaseKey, str]:
    """Tag the measured cases of a workload in which one label stands for several, as for two command lines.

    Pools that share a case ran the same program. If one pool ran two, each case stands alone.
    """
    by_workload: dict[tuple[str, int | None], list[PoolResult]] = defaultdict(list)
    for result in results:
        if not is_imported(result):
            by_workload[result.workload, result.workload_version].append(result)
    tags = {result.key: "" for result in results}
    for own in by_workload.values():
        if len({one.case for one in own}) == len({one.case_id for one in own}):
            continue
        is_mixed = len({(one.pool, one.case) for one in own}) < len({(one.pool, one.case_id) for one in own})
        first_case: dict[str, str] = {}  # of each pool, or of a pool that it shares a case with
        tag_of_case: dict[str, str] = {}
        for one in own:
            tag = tag_of_case.setdefault(one.case_id, first_case.get(one.pool, one.case_id))
            first_case.setdefault(one.pool, tag)
            tags[one.key] = f"#{(one.case_id if is_mixed else tag)[:6]}"
    return tags


def _work_of_failure(
    result: PoolResult, examples: Iterable[PoolResult], works: Mapping[CaseKey, Work], program: str
) -> Work:
    """Find the work of a case that no pool has a figure for, such as a batch that fits none."""
    alike = [one for one in examples if one.workload == result.workload]
    for example in sorted(alike, key=lambda one: one.pool != result.pool):
        work = works[example.key]
        if work.unit and _work_facts(result, work.unit) == work.facts:
            return work
    if alike:  # it is taken to count what the workload's other cases do
        like = alike[0]
        result = replace(result, unit=like.unit, higher_is_better=like.higher_is_better)
        result = replace(result, rate_unit=like.rate_unit)
    return _work(result, program)


def _scale(result: PoolResult, example: PoolResult) -> float:
    """Return what turns a speed into a rate in the unit of `example`, which is of the same case."""
    if result.higher_is_better:
        return units.base(result.unit or "").size
    # An earlier release may have counted less, such as FLOPs and no scans.
    counted = result if result.rate and result.rate_unit == example.rate_unit else example
    return counted.rate * counted.value if counted.rate and counted.value else 1.0


def _as_measured(
    imported: PoolResult, alike: Sequence[PoolResult], works: Mapping[CaseKey, Work]
) -> tuple[Work, float] | None:
    """Return the measured work that an imported result is of, and what turns its speed into that rate."""
    if len({works[one.key] for one in alike}) != 1:  # with several, the pools did not even run it alike
        return None
    work = works[alike[0].key]
    if imported.value is None or (work.unit and work.unit == rate_unit_of(imported)):
        return work, _scale(imported, imported)
    label = _work_facts(imported, None)
    example = next((one for one in alike if _work_facts(one, None) == label), None)
    if example is None:
        return None
    ours, theirs, scale = units.base(example.unit or ""), units.base(imported.unit or ""), 1.0
    if not example.higher_is_better:
        scale = _scale(example, example)
    if (ours.unit, example.higher_is_better) == (theirs.unit, imported.higher_is_better):
        return work, theirs.size if example.higher_is_better else scale * ours.size / theirs.size
    # A rate, such as TFLOP/s, becomes calls a second by the work of one call.
    rate = {"flop/s": example.flop_rate, "b/s": example.byte_rate}.get(theirs.unit)
    if rate and example.value and imported.higher_is_better:
        return work, scale * theirs.size / (rate * example.value)
    return None


def _system(delivery: Delivery) -> tuple[int, int, bool]:
    """Return how many GPUs produced each figure, how many of them share a host, and whether that is sure."""
    result, in_host = delivery.result, delivery.host_size
    if not is_imported(result):
        gpus = result.group_size or 1
        return gpus, gpus // result.nodes if result.nodes else min(gpus, in_host or gpus), True
    gpus, is_clear = case_facts.stated(result, "gpus"), True
    if not gpus:
        named = int(names.card_count(result.pool) or 0)
        # A host with several devices has a figure for each GPU.
        gpus = 1 if in_host > 1 else named or 1
        is_clear = in_host in (0, 1, named) if named > 1 else in_host > 1 or not MACHINE.search(result.pool)
    return gpus, case_facts.imported_gpus_per_host(result, gpus), is_clear


def _with_distinct_labels(options: list[Option]) -> list[Option]:
    """Add to the label of each piece of work what tells it from others of that label."""
    by_label: dict[str, list[Work]] = defaultdict(list)
    for work in dict.fromkeys(option.work for option in options):
        by_label[work.label].append(work)
    renamed = {}
    for label, works in by_label.items():
        traits = [(*work.conditions, work.unit or "") for work in works]
        for work, own in zip(works, traits, strict=True):
            differing = [
                text for at, text in enumerate(own) if text and any(text != one[at] for one in traits)
            ]
            renamed[work] = replace(work, label=f"{label} ({', '.join(differing)})") if differing else work
    return [replace(option, work=renamed[option.work]) for option in options]
