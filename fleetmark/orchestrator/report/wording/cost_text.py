"""Words what each piece of work costs on each pool, and all that qualifies those figures."""

import math
from collections import Counter
from collections.abc import Sequence

from fleetmark.orchestrator.analysis.procurement import pricing
from fleetmark.orchestrator.analysis.procurement.costs import Costs, PoolCost, WorkCost
from fleetmark.orchestrator.analysis.procurement.limits import Limit, LimitedOption, split_time_unit
from fleetmark.orchestrator.model.formatting import count, digits, listed, money, span, status_name, value
from fleetmark.orchestrator.report.wording import buying_text, job_text, ranking_text

# A case that is less far past a limit might meet it on another day, or with a little tuning.
MAX_NARROW_MISS = 0.1


def items(costed: WorkCost) -> str:
    return (costed.work.unit or "").removesuffix("/s")


def limit_text(limit: Limit) -> str:
    return f"{limit.metric} {'≥' if limit.is_minimum else '≤'} {limit.bound:g}"


def figure_text(metric: str, figure: float) -> str:
    """Write a metric's figure, with a unit if it is a time."""
    _, seconds = split_time_unit(metric)
    return value(figure * seconds, "s") if seconds else digits(figure)


def overall(works: Sequence[WorkCost]) -> list[str]:
    """Sum up several pieces of work in one sentence, so that the first does not stand for them all."""
    contested = [one for one in works if sum(bool(row.rank) for row in one.pools) > 1]
    if len(works) < 2 or works[0].is_late:  # a missed deadline must be the first line
        return []
    if not contested:
        is_apart = all(len(one.pools) == 1 for one in works) and len({one.rows[0].pool for one in works}) > 1
        return ["The pools can't be compared, as no two did the same work."] if is_apart else []
    sure = [one for one in contested if not (_doubt(one) or one.lacks_headroom or job_text.late_rivals(one))]
    wins = Counter(buying_text.name(one.rows[0], one.rows) for one in sure)
    if not wins:
        return ["No pool is surely the cheapest for any of the work."]
    if len(wins) > 1:
        return [f"The cheapest depends on the work: {' or '.join(wins)}."]
    ((name, won),) = wins.items()
    won += sum(_is_alone(one) and buying_text.name(one.rows[0], one.rows) == name for one in works)
    share = "all the work" if won == len(works) else f"{won:,} of the {len(works):,} pieces of work"
    among = _among([row for one in contested for row in one.pools])
    basis = ", by imported figures" if any(map(_import_beats_measured, sure)) else ""
    return [f"{name} is the cheapest{among} for {share}{basis}."]


def _is_alone(costed: WorkCost) -> bool:
    """Say whether the other pools tried the work, and only the first can do it."""
    first, *others = costed.pools
    return bool(first.rank and others) and not (
        any(row.runs for row in others) or job_text.tried_smaller(costed)
    )


def _among(pools: Sequence[PoolCost]) -> str:
    """Return the words that limit "the cheapest", if a pool that does the work has no rank."""
    unranked = [row for row in pools if row.runs and not row.rank]
    limits = ("that finish in time" if row.is_late else "with a price" for row in unranked)
    return f" of the pools {' '.join(sorted(set(limits), reverse=True))}" if unranked else ""


def _import_beats_measured(costed: WorkCost) -> bool:
    return costed.rows[0].imported and any(row.rank and not row.imported for row in costed.pools)


def conclusion(costed: WorkCost, costs: Costs) -> str:
    """Name the cheapest pool for one piece of work."""
    if costed.is_late:
        return job_text.missed_deadline(costed)
    if costed.fails_by_bursts:
        return f"{_answer(costed, costs)} Measure again: these runs sent bursts, which overstate the TTFT."
    return _answer(costed, costs) + job_text.late_rivals(costed) + job_text.separate_jobs(costed)


def _answer(costed: WorkCost, costs: Costs) -> str:
    best, *others = costed.pools
    work = costed.work.label + (" within the limits" if costs.demand.limits else "")
    if best.cost_per_million is None:
        runs = any(row.runs for row in costed.rows)
        in_time = " in time" if any(row.is_late for row in costed.pools) else ""
        return f"No pool that runs {work}{in_time} has a price." if runs else f"No pool runs {work}."
    name, amount = buying_text.name(best, costed.rows), _amount(best, costed, costs)
    unpriced = listed(row.pool for row in others if not row.rank and row.runs and not row.is_late)
    if not others or not others[0].rank:
        sentence = f"{name} runs {work} for {amount}."
        if unpriced:
            return f"{sentence} There is no price that fits {unpriced} to compare that with."
        if smaller := job_text.tried_smaller(costed):
            return f"{sentence} Measure {smaller} on as many devices to compare that with."
        in_time = " in time, at a measured size" if any(row.is_late for row in others) else ""
        return f"{sentence} No other pool does{in_time}." if others else sentence
    among = _among(others)
    second = others[0]
    ratio = f"{costed.lead:.2f}× as much{' a month' if best.monthly_cost else ''}"
    rival = f"{buying_text.name(second, costed.rows)} costs {ratio}"
    if doubt := _doubt(costed):
        sentence = f"{doubt}: {name} runs {work} for {amount}, and {rival}."
    else:
        sentence = f"{name} is the cheapest{among} for {work}, at {amount}. {rival}."
    if costed.lacks_headroom:
        sentence += " A few percent in speed could change the number of machines, and with it the answer."
    at_full_load = min(costed.rows, key=lambda row: row.cost_per_million or math.inf)
    if at_full_load.pool != best.pool and (at_full_load.cost_per_million or 0) < best.cost_per_million:
        sentence += (
            f" At full load {buying_text.name(at_full_load, costed.rows)} is cheaper, but you pay for whole "
            f"machines{' and terms' if best.total_cost else ''}."
        )
    if _import_beats_measured(costed):
        measured = next(row for row in costed.pools if not row.imported)
        sentence += f" That rests on imported figures. Of the measured pools, {measured.pool} is first."
    return sentence + buying_text.reasons(costed.doubts)


def _doubt(costed: WorkCost) -> str:
    chance = 1 if costed.lacks_headroom else costed.rows[0].chance_best
    return buying_text.opening(costed.lead, chance, bool(costed.doubts) or costed.fails_by_bursts)


def _amount(row: PoolCost, costed: WorkCost, costs: Costs) -> str:
    amount = f"{money(row.cost_per_million or 0, costs.currency)} per million {items(costed)}"
    devices = count(row.devices_needed or 0, "device")
    if row.monthly_cost and row.deal and row.deal.utilization < 1:
        devices += f" at {row.deal.utilization:.0%} use"
    if row.monthly_cost:
        return f"{money(row.monthly_cost, costs.currency)} a month on {devices} ({amount})"
    if row.total_cost and row.hours:
        return f"{money(row.total_cost, costs.currency)} in {span(row.hours * 3600)} on {devices} ({amount})"
    return amount


def notes(costed: WorkCost, costs: Costs) -> list[str]:
    """Say what qualifies the costs of one piece of work."""
    ranked = [row for row in costed.rows if row.rank]
    expenses = [row.deal.expense(costs.demand) for row in ranked if row.deal]
    sentences = buying_text.other_offers(ranked, expenses) if ranked else []
    sentences += [sentence for row in costed.pools for sentence in _pool_notes(row, costed, costs)]
    sentences += [
        buying_text.too_small(row.pool, row.offer)
        for row in costed.rows
        if not (row.deal or row.is_late) and row.runs
    ]
    sentences += job_text.notes(costed, costs)
    if costed.unused_imports:
        sentences.append(
            f"The imported figures for {listed(costed.unused_imports)} are left out, as it has measured ones."
        )
    return sentences


def price_notes(costs: Costs) -> list[str]:
    """Say what is wrong with the prices of the pools that do some of the work."""
    working = {row.pool for row in costs.rows if row.deal}
    problems = [
        buying_text.price_problem(problem)
        for problem in costs.prices.problems
        if isinstance(problem, pricing.UnusedPrices) or problem.pool in working
    ]
    omissions = buying_text.omissions(row.deal for row in costs.rows if row.deal)
    return list(dict.fromkeys([*problems, *omissions, *costs.file_warnings]))


def general_notes(costs: Costs) -> list[str]:
    """Say what holds for all the work."""
    sentences = price_notes(costs)
    if costs.demand.total:
        sentences += job_text.assumptions(costs)
    if costs.probes:
        sentences.append(
            f"Not costed, because they test only one part of a device: {listed(costs.probes)}. "
            "To cost one, name it with `--case`."
        )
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
    return [*sentences, *buying_text.sources(row.deal for row in costs.rows if row.deal)]


def _pool_notes(row: PoolCost, costed: WorkCost, costs: Costs) -> list[str]:
    best = row.best
    if best is None:
        return [] if row.runs else [_why_no_case(row, costed)]
    sentences = ranking_text.basis_notes(best.delivery, best.delivery.doubted)
    if row.rejects:
        sentences.append(_rejects(row, len(best.rates), costs.currency))
    for number, why in ((best.over, "over a limit"), (best.unknown, "without the figure of a limit")):
        if number:
            sentences.append(
                f"{row.pool} has {count(number, 'device')} {why}, counted as delivering nothing."
            )
    faster = [option for option in row.options if option.excess and option.unlimited_rate > best.rate]
    if narrow := [option for option in faster if option.excess <= MAX_NARROW_MISS]:
        option = max(narrow, key=lambda one: one.unlimited_rate)
        sentences.append(
            f"{row.pool} only just misses the limits at {_setting(option)}, with {_misses(option)}. "
            f"It is {digits(option.unlimited_rate / best.rate)}× as fast there."
        )
    if unknown := [option for option in faster if _unmeasured(option)]:
        cases = listed(map(_setting, unknown))
        sentences.append(
            f"{row.pool} is faster at {cases}, for which {_unmeasured(unknown[0])} is not known."
        )
    if flags := best.result.warnings:
        names = ", ".join(flag.replace("_", " ") for flag in flags)
        sentences.append(
            f"The figure for {row.pool} has a warning ({names}). See `fleetmark compare RUN --details`."
        )
    return sentences


def _rejects(row: PoolCost, devices: int, currency: str) -> str:
    sentence = (
        f"The cost of {row.pool} includes {count(row.rejects, 'rejected or failed device')} of {devices}."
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


def _why_no_case(row: PoolCost, costed: WorkCost) -> str:
    working = [option for option in row.options if option.unlimited_rate > 0]
    if not working:
        statuses = listed(status_name(option.result.status) for option in row.options)
        return f"{row.pool} has no figure for {costed.work.label} ({statuses})."
    closest = min(working, key=lambda option: option.excess)
    if unmeasured := _unmeasured(closest):
        return f"No case of {row.pool} qualifies: {unmeasured} is not known for half its devices or more."
    if not closest.excess:
        return f"No device of {row.pool} meets all the limits at once."
    opening = (
        "only just misses the limits" if closest.excess <= MAX_NARROW_MISS else "meets the limits in no case"
    )
    return f"{row.pool} {opening}. The closest is {_setting(closest)}, with {_misses(closest)}."


def _setting(option: LimitedOption) -> str:
    return ",".join(option.settings) or option.result.case


def _misses(option: LimitedOption) -> str:
    return ", ".join(
        f"{limit.metric} {figure_text(limit.metric, figure)}"
        for limit, figure in option.figures.items()
        if limit.excess(figure)
    )


def _unmeasured(option: LimitedOption) -> str:
    return listed(limit.metric for limit, figure in option.figures.items() if math.isnan(figure))
