"""Words what a million items cost on each pool, and all that qualifies those figures."""

import math
import re

from fleetmark.orchestrator.analysis.procurement.costs import Costs, Option, PoolCost
from fleetmark.orchestrator.analysis.procurement.limits import Limit, split_time_unit
from fleetmark.orchestrator.model.formatting import count, digits, listed, money, status_name, value
from fleetmark.orchestrator.report.wording import ranking_text

# The parameters that a buyer is free to tune. Cases that differ in any other are not the same work.
TUNING_PARAM = re.compile(r"batch|concurren|^(bs|conc|users|streams|threads|tp|group)$", re.IGNORECASE)


def items(row: PoolCost) -> str:
    return row.unit.removesuffix("/s")


def limit_text(limit: Limit) -> str:
    return f"{limit.metric} ≤ {limit.maximum:g}"


def figure_text(metric: str, figure: float) -> str:
    """Write a metric's figure, with a unit if it is a time."""
    _, seconds = split_time_unit(metric)
    return value(figure * seconds, "s") if seconds else digits(figure)


def cheapest(rows: list[PoolCost]) -> PoolCost:
    """Return the pool with the lowest monthly bill, or without a demand the lowest cost per item."""
    return min(rows, key=lambda row: row.monthly_cost or math.inf)


def conclusion(rows: list[PoolCost], costs: Costs) -> str:
    """Name the cheapest pool for one workload, whose rows these are."""
    best, *others = rows
    within = " within the limits" if costs.demand.limits else ""
    if best.cost_per_million is None:
        if best.best:
            return f"No pool that runs {best.workload}{within} has a price."
        return f"No pool runs {best.workload}{within}."
    amount = f"{money(best.cost_per_million, costs.currency)} per million {items(best)}"
    unpriced = listed(row.pool for row in others if row.best and row.price_per_hour is None)
    second = others[0] if others else None
    if second is None or second.cost_per_million is None:
        sentence = f"{best.pool} runs {best.workload}{within} for {amount}."
        if unpriced:
            return f"{sentence} There is no price for {unpriced} to compare that with."
        return f"{sentence} No other pool does." if others else sentence
    among = " of the pools with a price" if unpriced else ""
    sentence = f"{best.pool} is the cheapest{among} for {best.workload}{within}, at {amount}."
    if _other_work([row.best for row in rows if row.best]):
        return f"The pools can't be compared on {best.workload}, as their best cases are not the same work."
    lowest = cheapest(rows)
    if lowest is not best and lowest.monthly_cost and best.monthly_cost:
        bills = [money(row.monthly_cost or 0, costs.currency) for row in (lowest, best)]
        return (
            f"{lowest.pool} is the cheapest{among} for {best.workload}{within} at this demand: {bills[0]} a "
            f"month, against {bills[1]} on {best.pool}, since you pay for whole devices. "
            f"At full load {best.pool} is cheaper, at {amount}."
        )
    if best.monthly_cost:
        sentence = f"{sentence.removesuffix('.')}, or {money(best.monthly_cost, costs.currency)} a month."
    sentence += f" {second.pool} costs {second.cost_per_million / best.cost_per_million:.2f}× as much"
    if best.monthly_cost:
        sentence += " per million"
    if (second.ci_low or second.cost_per_million) <= (best.ci_high or best.cost_per_million):
        sentence += ", which is within the spread between devices"
    return f"{sentence}."


def notes(rows: list[PoolCost], costs: Costs) -> list[str]:
    """Say what qualifies the costs of one workload."""
    sentences = [sentence for row in rows for sentence in _row_notes(row, costs)]
    if differing := _other_work([row.best for row in rows if row.best]):
        sentences.insert(0, f"The pools' best cases differ in {listed(differing)}. Choose one with `--case`.")
    elif varied := _other_work([option for row in rows for option in row.options]):
        sentences.insert(
            0,
            f"The cases vary in {listed(varied)}, and only the cheapest is shown. Choose with `--case`.",
        )
    return sentences


def general_notes(costs: Costs) -> list[str]:
    """Say what holds for all the workloads."""
    sentences = [*map(ranking_text.price_problem, costs.price_problems), *costs.file_warnings]
    if costs.uncounted:
        sentences.append(
            f"Not costed, because they count no tokens, images or other items: {listed(costs.uncounted)}."
        )
    if unsure := [row.pool for row in costs.rows if row.cost_per_million and row.ci_low is None]:
        sentences.append(
            f"There is no 95% interval for {listed(unsure)}: one needs three devices or servers."
        )
    if imported := [row.pool for row in costs.rows if row.imported]:
        sentences.append(f"The figures of {listed(imported)} were imported, and not measured by Fleetmark.")
    return list(dict.fromkeys([*sentences, *map(ranking_text.price_source, costs.price_sources)]))


def _row_notes(row: PoolCost, costs: Costs) -> list[str]:
    best = row.best
    if best is None:
        return [_why_no_case(row)]
    sentences = ranking_text.basis_notes(best.delivery, best.delivery.doubted)
    if row.has_unused_imports:
        sentences.append(f"The imported figures for {row.pool} are left out, as it has measured ones.")
    if best.unchecked:
        sentences.append(
            f"{count(best.unchecked, 'device')} of {row.pool} did not report the figure that a limit is on. "
            "The cost assumes that the limit is met."
        )
    if row.rejects:
        sentences.append(_rejects(row, costs.currency))
    if over := int(((best.rates == 0) & (best.delivery.speeds > 0)).sum()):
        sentences.append(
            f"{row.pool} has {count(over, 'device')} over a limit, counted as delivering nothing."
        )
    if unknown := [option for option in row.options if option.rate > best.rate and _unmeasured(option)]:
        cases = listed(option.delivery.result.case for option in unknown)
        sentences.append(
            f"{row.pool} is faster at {cases}, for which {_unmeasured(unknown[0])} is not known."
        )
    if flags := best.delivery.result.warnings:
        names = ", ".join(flag.replace("_", " ") for flag in flags)
        sentences.append(
            f"The figure for {row.pool} has a warning ({names}). See `fleetmark compare RUN --details`."
        )
    return sentences


def _rejects(row: PoolCost, currency: str) -> str:
    sentence = (
        f"The cost of {row.pool} includes {count(row.rejects, 'rejected or failed device')} of {row.devices}."
    )
    if row.cost_without_rejects is None or row.cost_per_million is None:
        return sentence
    saving = 1 - row.cost_without_rejects / row.cost_per_million
    sentence += (
        f" Replacing {'it' if row.rejects == 1 else 'them'} would save {saving:.0%}, "
        f"for {money(row.cost_without_rejects, currency)} per million"
    )
    return (
        f"{sentence}, and {money(row.monthly_saving, currency)} a month."
        if row.monthly_saving
        else f"{sentence}."
    )


def _why_no_case(row: PoolCost) -> str:
    if not row.options:
        statuses = listed(status_name(result.status) for result in row.results)
        return f"{row.pool} has no figure for {row.workload} ({statuses})."
    measured = [option for option in row.options if not _unmeasured(option)]
    if not measured:
        return f"{row.pool} has no {_unmeasured(row.options[0])} for {row.workload}, so no case qualifies."

    def excess(option: Option) -> float:
        return max(option.figures[limit.metric] / (limit.maximum or 1) for limit in option.broken)

    closest = min(measured, key=excess)
    figures = ", ".join(
        f"{limit.metric} {figure_text(limit.metric, closest.figures[limit.metric])}"
        for limit in closest.broken
    )
    case = closest.delivery.result.case
    return f"{row.pool} meets the limits in no case. The closest is {case}, with {figures}."


def _unmeasured(option: Option) -> str:
    return listed(metric for metric, figure in option.figures.items() if math.isnan(figure))


def has_nothing_to_tune(options: list[Option]) -> bool:
    """Say whether the cases differ only in their work, as training and inference do."""
    varied = _varied(options)
    return bool(varied) and varied == _other_work(options)


def _other_work(options: list[Option]) -> list[str]:
    """List the parameters in which cases differ, other than those that are only tuned."""
    return [name for name in _varied(options) if not TUNING_PARAM.search(name)]


def _varied(options: list[Option]) -> list[str]:
    """List the parameters in which cases differ."""
    labels = [option.delivery.result.case for option in options]
    # The label has them also for an import, whose `params` are empty.
    params = [dict(re.findall(r"([\w-]+)=([^,\]\s]*)", label)) for label in labels]
    names = sorted({name for one in params for name in one})
    return [name for name in names if len({one.get(name) for one in params}) > 1]
