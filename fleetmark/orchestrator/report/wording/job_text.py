"""Words what `cost` says of a training job, which runs on one group of a size that was measured."""

import math

from fleetmark.orchestrator.analysis.compare.case_facts import is_imported
from fleetmark.orchestrator.analysis.procurement.costs import Costs, PoolCost, WorkCost
from fleetmark.orchestrator.analysis.procurement.works import Option
from fleetmark.orchestrator.model.formatting import count, digits, listed, money, span
from fleetmark.orchestrator.report.wording.ranking_text import MIN_QUIET_SHARE


def missed_deadline(costed: WorkCost) -> str:
    """Say that no measured size finishes in time, which comes closest, and what to measure."""
    row = costed.rows[0]
    deadline = span(row.entry.demand.within or 0)
    opening = f"No measured size finishes {costed.work.label} within {deadline}."
    return f"{opening} The fastest is {row.pool} {_fastest(row)}. {_next_step(row)}"


def late_rivals(costed: WorkCost) -> str:
    """Return a sentence to add to the conclusion, if a pool might win at a size that was not measured."""
    best = costed.rows[0]
    if not (best.rank and best.deal):
        return ""
    late = {row.pool for row in costed.pools if row.is_late}
    rivals = listed(
        row.pool
        for row in costed.rows
        if row.pool in late
        and row.fastest
        and row.fastest.price
        and row.fastest.per_item < best.deal.per_item
    )
    return f" At a larger size than was measured, {rivals} may cost less." if rivals else ""


def tried_smaller(costed: WorkCost) -> str:
    """List the pools that could not train, but were given fewer devices than the first one needs."""
    first, *others = costed.pools
    needed = min((one.gpus for one in first.options if one.qualifies), default=0)
    smaller = (row.pool for row in others if not row.runs and max(one.gpus for one in row.options) < needed)
    return listed(smaller) if costed.work.is_training else ""


def separate_jobs(costed: WorkCost) -> str:
    """Return a sentence to add to the conclusion, if its bill is for many systems that each train alone."""
    best = costed.rows[0]
    if not (costed.work.is_training and best.monthly_cost and best.deal):
        return ""
    size = count(best.deal.option.gpus, "device")
    return f" That is for separate jobs on {size} each. For one job, give `--total` and `--within`."


def notes(costed: WorkCost, costs: Costs) -> list[str]:
    """Say of each pool which sizes were too slow, failed or were held back, and what haste would cost."""
    if not costs.demand.is_one_job(costed.work):
        return []
    sentences, work = [], costed.work.label  # named, since the report lists the notes of all work together
    for row in costed.pools:
        is_first = row is costed.rows[0]
        if row.is_late and not (is_first and costed.is_late):
            sentences.append(f"{row.pool} is too slow for {work} even {_fastest(row)}. {_next_step(row)}")
        elif is_first and row.deal and row.fastest and row.fastest.option.gpus > row.deal.option.gpus:
            bill = f", for {money(row.fastest.expense(costs.demand), costs.currency)}" if row.rank else ""
            sentences.append(f"{row.pool} runs {work} fastest {_fastest(row)}{bill}.")
        if failed := listed(one.result.case for one in row.options if one.result.devices_failed):
            sentences.append(f"{row.pool} has devices that failed or lack {failed}. See `fleetmark check`.")
        if (deal := row.deal or row.fastest) and (share := _slowest_share(deal.option)) < MIN_QUIET_SHARE:
            sentences.append(
                f"The time of {row.pool} for {work} is that of its slowest group, which takes "
                f"{digits(1 / share)}× as long as its better ones. See `fleetmark check`."
            )
    return sentences


def assumptions(costs: Costs) -> list[str]:
    """Say which work was taken for training, and what the time of each kind rests on."""
    sentences = []
    if training := listed(one.work.label for one in costs.works if one.work.is_training):
        sentences.append(
            f"Priced as one training job, on one group of a measured size: {training}. "
            "The time leaves out checkpoints, evaluation and restarts."
        )
    if others := listed(one.work.label for one in costs.works if not one.work.is_training):
        sentences.append(
            f"The time assumes that the job can be split among systems like the measured one: {others}. "
            "That is wrong for training, which is known by `train` in its name or parameters."
        )
    return sentences


def _slowest_share(option: Option) -> float:
    speeds = option.delivery.speeds
    return float(speeds[speeds > 0].min()) / option.delivery.good_speed


def _fastest(row: PoolCost) -> str:
    assert row.fastest and row.fastest_hours
    option = row.fastest.option
    settings = f" ({', '.join(option.settings)})" if option.settings else ""
    return f"on {count(option.gpus, 'device')}{settings}, which would take {span(row.fastest_hours * 3600)}"


def _next_step(row: PoolCost) -> str:
    """Name the least size that could finish in time, which is one that loses no more to its network."""
    assert row.fastest and row.fastest_hours
    option = row.fastest.option
    gpus = math.ceil(option.gpus * row.fastest_hours * 3600 / (row.entry.demand.within or 1))
    if any(one.gpus >= gpus and one.result.devices_failed for one in row.options):
        return f"A larger size of {row.pool} failed or is missing: `fleetmark check` says what to do."
    if any(one.gpus > option.gpus and one.qualifies for one in row.options):
        return f"A larger size of {row.pool} was no faster: see `fleetmark check`, and run `network`."
    size = f"at least {count(gpus, 'device')} of {row.pool}"
    if option.gpus_per_host > 1:
        size += f" ({count(math.ceil(gpus / option.gpus_per_host), 'node')})"
    if is_imported(option.result):
        return f"Import a result of {size}."
    if not any(setting.startswith("group=") for setting in option.settings):
        return f"Measure a job across {size}, as `fleetmark run training` does."
    return f"Measure it on {size}."
