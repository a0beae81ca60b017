"""Words the conclusion of a ranking, how sure it is, and its prices."""

import math
import statistics

from fleetmark.orchestrator.analysis.procurement.delivery import Delivery
from fleetmark.orchestrator.analysis.procurement.ranking import Conclusion, PoolRank, Ranking
from fleetmark.orchestrator.analysis.procurement.scores import Exclusion, Lack, Lacking
from fleetmark.orchestrator.analysis.statistics.thresholds import CLEAR_WINNER, SURE_WINNER
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.formatting import count, digits, listed, money, status_name
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.report.wording import buying_text

# Healthy devices differ by a few percent, so a pool that delivers less of its better ones' speed is named.
MIN_QUIET_SHARE = 0.92
# A smaller difference in speed is no reason to pay more.
MIN_NAMED_SPEEDUP = 1.1
# A lead whose size differs less than this between workloads holds for any mix of them.
MIN_NAMED_RANGE = 1.15
# Each completes the sentence "Not counted, because ...".
HOST_REASONS = {
    Flag.HOST_BOUND: "they time the host's CPU more than the GPU",
    Flag.REMOTE_CPUS: "some ran on CPUs far from their GPU",
    Flag.CLIENT_BOUND: "the client may have been slower than the server",
}


def headline(ranking: Ranking) -> list[str]:
    """Return the conclusion, and then all that qualifies it."""
    return [*conclusion(ranking), *cautions(ranking), *cases_not_counted(ranking)]


def cautions(ranking: Ranking) -> list[str]:
    """Say what a buyer must know before acting on the conclusion."""
    return [
        *disqualifications(ranking),
        *(_shortfall(row) for row in ranking.pools if (row.delivered_share or 1) < MIN_QUIET_SHARE),
        *(note for row in ranking.pools if row.thinnest for note in basis_notes(row.thinnest, row.doubted)),
        *_imports(ranking),
        *_training_sizes(ranking),
        *(_condition(row) for row in ranking.pools if row.conditional and not row.disqualified),
        *map(buying_text.price_problem, ranking.prices.problems),
        *(buying_text.too_small(offer.pool, offer.label) for offer in ranking.too_small),
        *buying_text.omissions(deal for row in ranking.rows for deal in row.deals),
        *ranking.options.file_warnings,
    ]


def cases_not_counted(ranking: Ranking) -> list[str]:
    """Say which cases are not in the ranking, and why."""
    chosen = (
        f"{row.pool} at {deal.option.result.case}"
        for row in ranking.pools
        for deal in row.deals
        if row.has_choices and deal.option.settings
    )
    best = [f"Each pool counts at its best setting: {names}."] if (names := listed(chosen)) else []
    return best + [_not_counted(why, cases) for why, cases in ranking.left_out.items()]


def price_sources(ranking: Ranking) -> list[str]:
    """Say which line prices each pool."""
    return buying_text.sources(deal for row in ranking.rows for deal in row.deals)


def conclusion(ranking: Ranking) -> list[str]:
    """Name the winner and say how sure that is, or say why there is none."""
    if ranking.conclusion == Conclusion.NO_COMMON_CASE:
        return ["There is no ranking: no pool completed every case that counts, or no two share a case."]
    if ranking.conclusion == Conclusion.BASELINE_NOT_MEASURED:
        return [
            "There is no ranking: the baseline pool has no measurement. Choose another with `--baseline`."
        ]
    best, *others = ranking.pools
    basis, name = scope(ranking), buying_text.name(best, ranking.rows)
    priced = [row for row in ranking.rows if row.rank and row.score_per_dollar]
    offers = (
        buying_text.other_offers(priced, [1 / (row.score_per_dollar or 0) for row in priced])
        if priced
        else []
    )
    if ranking.conclusion == Conclusion.ONLY_ONE_POOL or ranking.lead is None:
        if any(row.score for row in others):
            return [
                f"Only {best.pool} has a price that fits, so the pools can't be ranked by value for money.",
                *offers,
            ]
        if len(priced) > 1:
            return [f"{name} is the cheapest offer of the only pool that can be ranked, {basis}.", *offers]
        return [f"{best.pool} is the only pool that can be ranked, {basis}."]

    second, lead, unsure = others[0], digits(ranking.lead), doubt(ranking)
    robustness = _robustness(best.pool, ranking.winner_without)
    if ranking.conclusion == Conclusion.TIE:
        return [f"{tied_pools(ranking)} tie for first, {basis}.{contention(ranking)}", *offers, *robustness]
    basis += f".{contention(ranking)}{buying_text.reasons(ranking.doubts)}"
    confidence = [*_confidence(ranking, ranking.lead), *robustness, *_range_of_lead(ranking)]
    if ranking.conclusion == Conclusion.FASTEST:
        opening = f"{unsure}: {best.pool} has" if unsure else f"{best.pool} is the fastest:"
        return [f"{opening} {lead}× the speed of {second.pool}{per_gpu(ranking)}, {basis}", *confidence]
    asked = money(second.price_per_hour or 0, ranking.options.currency)
    break_even = money(second.break_even_price or 0, ranking.options.currency)
    among = " of the pools with a price" if any(row.score and not row.rank for row in others) else ""
    among = among or (" of the measured pools" if ranking.unranked_imports else "")
    rival = buying_text.name(second, ranking.rows)
    answer = f"{name} does the most work for the money{among}: {lead}× as much as {rival}"
    if unsure:
        answer = f"{unsure}: {name} does {lead}× as much work for the money as {rival}"
    return [
        f"{answer}, {basis}",
        *offers,
        *confidence,
        f"{rival} costs {asked} an hour per device. At {break_even} it would be as good a buy.",
        *_faster_pool(ranking),
    ]


def scope(ranking: Ranking) -> str:
    """Say what work the first pool's score is of."""
    deals = ranking.rows[0].deals
    return f"in {deals[0].option.work.label}" if len(deals) == 1 else f"over {count(len(deals), 'case')}"


def per_gpu(ranking: Ranking) -> str:
    """Return words to put after a ratio of speeds, if it is not that of the figures as they were measured."""
    return " per GPU" if len({deal.option.gpus for row in ranking.pools for deal in row.deals}) > 1 else ""


def doubt(ranking: Ranking) -> str:
    """Return the words that open the conclusion if the first pool is not surely the best, or else nothing."""
    return buying_text.opening(ranking.lead, ranking.rows[0].chance_best, bool(ranking.doubts))


def has_lone_device(ranking: Ranking) -> bool:
    """Say whether a ranked pool has one device. Its chance then assumes that the device is a healthy one."""
    return any(row.rank and row.devices == 1 for row in ranking.rows)


def tied_pools(ranking: Ranking) -> str:
    """Name the pools that share the first place."""
    first = [row.pool for row in ranking.pools if row.rank == 1]
    return " and ".join(first) if len(first) == 2 else listed(first)


def contention(ranking: Ranking) -> str:
    """Return a sentence to add to the conclusion if other programs slowed a ranked pool, or else nothing."""
    shared = [row.pool for row in ranking.rows if row.rank and row.is_contended]
    return f" Other programs were using {listed(shared)}, which may change that." if shared else ""


def _faster_pool(ranking: Ranking) -> list[str]:
    """Name the fastest pool, if the best buy is clearly slower."""
    best, fastest = ranking.rows[0], max(ranking.rows, key=lambda row: row.score or 0)
    ratio = (fastest.score or 0) / (best.score or math.inf)
    if ratio < MIN_NAMED_SPEEDUP:
        return []
    speed = f"{digits(ratio)}× as fast as {best.pool}{per_gpu(ranking)}"
    return [f"If speed matters more than price: {fastest.pool} is {speed}."]


def _confidence(ranking: Ranking, lead: float) -> list[str]:
    """Set the first pool's lead against the spread between devices, unless that is not the main doubt."""
    if has_lone_device(ranking):
        return ["At least one pool has only one device, so other devices might change the order."]
    chance = ranking.rows[0].chance_best or 0
    if chance >= SURE_WINNER and (contention(ranking) or doubt(ranking)):
        return []
    size = f"{lead - 1:,.0%}" if lead >= 1.01 else f"{lead - 1:.2%}"
    if chance >= CLEAR_WINNER:
        return [f"Its {size} lead is well beyond the spread between devices."]
    if chance >= SURE_WINNER:
        return [f"Its {size} lead is just beyond the spread between devices."]
    return [
        f"Its {size} lead is within the spread between devices and hosts, so others could change the order."
    ]


def _range_of_lead(ranking: Ranking) -> list[str]:
    """Say how much the lead depends on the workload, since a buyer will budget on its size."""
    leads = ranking.lead_by_workload
    if len(leads) < 2:
        return []
    least, most = min(leads, key=leads.__getitem__), max(leads, key=leads.__getitem__)
    if leads[most] / leads[least] < MIN_NAMED_RANGE:
        return []
    extremes = f"from {digits(leads[least])}× in {least} to {digits(leads[most])}× in {most}"
    median = f", with a median of {digits(statistics.median(leads.values()))}×" if len(leads) > 2 else ""
    sentences = [f"The lead depends on the work: {extremes}{median}."]
    if behind := [workload for workload, lead in leads.items() if lead * buying_text.MIN_VISIBLE_LEAD < 1]:
        sentences.append(f"{ranking.pools[1].pool} is ahead in {listed(behind)}.")
    if not ranking.options.weights:
        sentences.append("To count only the work that you do, give `--weights`.")
    return [" ".join(sentences)]


def _robustness(best: str, winner_without: dict[str, str]) -> list[str]:
    """Say whether the winner depends on one workload."""
    upsets = [
        f"Without {name}, {pool} would come first." for name, pool in winner_without.items() if pool != best
    ]
    if winner_without and not upsets:
        return ["It stays first if any one workload is left out."]
    return upsets


def disqualifications(ranking: Ranking) -> list[str]:
    """Say why each pool that lacks a case has no rank."""
    sentences = [
        f"{row.pool} is disqualified, as it {_reasons(row)}." for row in ranking.rows if row.disqualified
    ]
    # Leaving out the case would only hide a wrong result.
    statuses = {lacking.status for row in ranking.rows for lacking in row.disqualified_by}
    if sentences and Status.WRONG_RESULT not in statuses:
        sentences.append("To rank on fewer cases, choose them with `--case`.")
    return sentences


def _reasons(row: PoolRank) -> str:
    """Complete the sentence 'It is disqualified, as it ...'."""
    verbs = {Lack.NOT_COMPARABLE: "has no comparable result for", Lack.UNSUPPORTED: "cannot run"}
    return "; and ".join(
        f"failed {listed(cases)} ({status_name(lacking.status)})"
        if lacking.status
        else f"{verbs[lacking.lack]} {listed(cases)}"
        for lacking, cases in row.disqualified_by.items()
    )


def _shortfall(row: PoolRank) -> str:
    return (
        f"Slow or failed devices hold {row.pool} to {row.delivered_share:.0%} of the speed of its healthy "
        "ones, and the ranking counts them. `fleetmark check` names them."
    )


def basis_notes(delivery: Delivery, doubted: int) -> list[str]:
    """Say if a pool's figure leaves devices out, or does not take some at their word."""
    pool, notes = delivery.result.pool, []
    if len(delivery.speeds) < delivery.pool_size:
        notes.append(
            f"The figure of {pool} for {delivery.result.case} rests on {len(delivery.speeds):,} of its "
            f"{delivery.pool_size:,} devices. The others have no usable result."
        )
    if doubted:
        notes.append(
            f"{pool} has {count(doubted, 'device')} too fast to believe, counted at its healthy speed."
        )
    return notes


def _training_sizes(ranking: Ranking) -> list[str]:
    """Say on how many devices training counts, where that was a choice."""
    sizes = listed(
        f"{row.pool} on {count(deal.option.gpus, 'device')}"
        for row in ranking.pools
        for deal in row.deals
        if row.has_choices and deal.option.work.is_training and deal.option.result.nodes
    )
    advice = "For a job that needs more, give `cost` a `--total` and `--within`."
    return [f"Training counts at each pool's most efficient size: {sizes}. {advice}"] if sizes else []


def _imports(ranking: Ranking) -> list[str]:
    if ranking.unranked_imports:
        return [
            f"The imported figures of {listed(ranking.unranked_imports)} are left out. "
            "If they are of the same work as the measured ones, add `--with-imported`."
        ]
    imported = [row.pool for row in ranking.pools if row.imported]
    if imported and len(imported) < len(ranking.pools):
        return [
            f"The figures of {listed(imported)} were imported, and not measured or verified by Fleetmark."
        ]
    return []


def _not_counted(exclusion: Exclusion, cases: list[str]) -> str:
    if exclusion.is_probe:
        return (
            f"Not counted, because they test only one part of a device: {listed(cases)}. "
            "To count one, name it with `--case` or `--weights`."
        )
    if exclusion.has_newer_type:
        return (
            f"Not counted, because older GPUs lack these number types: {listed(cases)}. "
            "To count one, give it a line of its own in `--weights`."
        )
    whom = f" for {listed(exclusion.pools)}" if exclusion.pools else ""
    return f"Not counted{whom}, because {_exclusion(exclusion)}: {listed(cases)}."


def _exclusion(exclusion: Exclusion) -> str:
    """Complete the sentence 'Not counted, because ...'."""
    if exclusion.lacking:
        return " and ".join(map(_lacking, exclusion.lacking))
    return HOST_REASONS[exclusion.flag] if exclusion.flag else "`--weights` gives them no weight"


def _lacking(lacking: Lacking) -> str:
    predicates = {
        Lack.NOT_COMPARABLE: "did not run them in a comparable way",
        Lack.UNSUPPORTED: "cannot run them",
        Lack.FAILED: f"failed them ({status_name(lacking.status or '')})",
        Lack.NO_RATIO: "measured 0 or less, which gives no speed-up",
    }
    return f"{listed(lacking.pools)} {predicates[lacking.lack]}"


def _condition(row: PoolRank) -> str:
    cases = listed(
        f"{result.case} ({', '.join(map(status_name, result.failures))})" for result in row.failed_cases
    )
    return f"The rank of {row.pool} is conditional, because a device failed or has no result for {cases}."
