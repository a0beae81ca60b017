"""Words what `rank` and `cost` both say: how sure the winner is, what it is priced by, and own or rent."""

import math
from collections.abc import Iterable, Sequence

from fleetmark.orchestrator.analysis.procurement import pricing
from fleetmark.orchestrator.analysis.procurement.costs import PoolCost
from fleetmark.orchestrator.analysis.procurement.offers import Deal
from fleetmark.orchestrator.analysis.procurement.race import Doubt
from fleetmark.orchestrator.analysis.procurement.ranking import PoolRank
from fleetmark.orchestrator.analysis.statistics.thresholds import SURE_WINNER
from fleetmark.orchestrator.model.formatting import count, digits, listed

# A smaller lead would be written as 1.00×.
MIN_VISIBLE_LEAD = 1.005
MAX_UNUSED_PRICES = 20  # each may be a misspelt name

Row = PoolRank | PoolCost


def has_choice(rows: Sequence[Row]) -> bool:
    """Say whether the offers need naming: some pool has several, or the pools' differ."""
    return len({row.offer for row in rows} - {None}) > 1


def name(row: Row, rows: Sequence[Row]) -> str:
    """Name a row's pool, with its offer if there is a choice."""
    return f"{row.pool} ({row.offer})" if row.offer and has_choice(rows) else row.pool


def offer_cells(row: Row, rows: Sequence[Row]) -> dict[str, str | None]:
    """Return the cells that say what is paid for."""
    return {
        "offer": row.offer if has_choice(rows) else None,
        "memory": f"{row.memory_gb} GB" if row.memory_gb else None,
    }


def payback_cells(row: Row) -> dict[str, str | None]:
    """Return the cell that says when a purchase beats renting."""
    use = row.payback and (f"{row.payback.utilization:.0%} use" if row.payback.utilization <= 1 else "never")
    return {"beats renting above": use or None}


def other_offers(rows: Sequence[Row], expenses: Sequence[float]) -> list[str]:
    """Set the other offers of the first row's pool against it, and say whether to own or rent that pool."""
    own = [(row, expense) for row, expense in zip(rows, expenses, strict=True) if row.pool == rows[0].pool]
    others = listed(
        f"{digits(expense / expenses[0])}× as much under '{row.offer}'" for row, expense in own[1:]
    )
    sentences = [f"{rows[0].pool} costs {others}."] if others else []
    purchase = next((row for row, _ in own if row.payback), None) or next(
        (row for row in rows if row.payback), None
    )
    return [*([_own_or_rent(purchase, rows)] if purchase else []), *sentences]


def _own_or_rent(row: Row, rows: Sequence[Row]) -> str:
    assert row.payback
    rental, utilization, months, cheapest, stated, years = row.payback
    is_cheapest = next(one for one in rows if one.pool == row.pool) is row
    if isinstance(row, PoolCost) and row.total_cost and not is_cheapest:
        return f"Rent {row.pool} for this job alone, as a purchase is paid in full."
    if isinstance(row, PoolCost) and row.devices_needed and is_cheapest != (utilization <= stated):
        return f"{'Own' if is_cheapest else 'Rent'} {row.pool} at this demand, as you pay for whole machines."
    if utilization > 1:
        return f"Rent {row.pool}: even in constant use, owning it costs more than '{rental}'."
    above = f"it beats '{rental}' " + (f"above {utilization:.0%} use" if utilization else "at any use")
    if utilization > stated:
        return f"Rent {row.pool} at {stated:.0%} use. If you own it, {above}."
    against = "" if cheapest == rental else f", against '{cheapest}'"
    return (
        f"Own {row.pool} rather than rent it: {above}. At {stated:.0%} use it pays for itself after "
        f"{count(math.ceil(months), 'month')} of its {years * 12:g}{against}."
    )


def opening(lead: float | None, chance_best: float | None, has_doubts: bool) -> str:
    """Return the words that open a conclusion whose winner is not sure, or else nothing."""
    if (chance_best or 0) < SURE_WINNER or (lead or 1) < MIN_VISIBLE_LEAD:
        return "Too close to call"
    return "Not certain" if has_doubts else ""


def reasons(doubts: Sequence[Doubt]) -> str:
    """Return sentences to add to a conclusion, which say why a pool that lost may be better."""
    text = ""
    if held_back := listed(doubt.pool for doubt in doubts if not (doubt.untried or doubt.leads_on)):
        text += f" The host's CPU may have held back {held_back}."
    if untried := [doubt for doubt in doubts if doubt.untried]:
        pools, cases = (
            listed(doubt.pool for doubt in untried),
            listed(doubt.untried or "" for doubt in untried),
        )
        text += f" Measure {pools} at {cases} too, as the lead rests on that."
    if upsets := listed(
        f"{doubt.pool} is ahead on {doubt.leads_on:,} GPUs" for doubt in doubts if doubt.leads_on
    ):
        text += f" In training, {upsets}. For a job's own size, give `cost` a `--total` and `--within`."
    return text


def sources(deals: Iterable[Deal]) -> list[str]:
    """Say which line prices each pool, and what went into the price."""
    sentences = []
    for deal in deals:
        if price := deal.price:
            pool, (paid, used) = deal.option.result.pool, deal.lot
            sentence = f"{pool} is priced as '{price.name}' ({price.source})"
            if price.purchase:
                sentence += f", at {deal.utilization:.0%} use and {deal.per_kwh:g} a kWh"
            elif deal.utilization < 1:
                sentence += f", reserved at {deal.utilization:.0%} use"
            if used < paid:
                sentence += (
                    f". Systems of {count(deal.option.gpus, 'GPU')} leave {paid - used} of every {paid} idle"
                )
            sentences.append(f"{sentence}.")
    return list(dict.fromkeys(sentences))


def omissions(deals: Iterable[Deal]) -> list[str]:
    """Say what the prices leave out, or only estimate."""
    sentences = []
    for deal in deals:
        pool = deal.option.result.pool
        if deal.price and deal.price.purchase and deal.option.watts is None:
            sentences.append(
                f"The electricity of {pool} is for its rated {deal.rated_watts:g} W, as it was not measured."
                if deal.rated_watts
                else f"The price of {pool} leaves out the GPU's electricity, as its power was not measured."
            )
        if deal.price and deal.price.lacks_machine:
            sentences.append(
                f"The price of {pool} leaves out the machine, which the catalogue prices apart from its GPUs."
            )
    return list(dict.fromkeys(sentences))


def price_problem(problem: pricing.PriceProblem) -> str:
    """Say why a pool's price is missing, or a price is not used."""
    match problem:
        case pricing.NoPrice(pool):
            return f"There is no price for {pool}."
        case pricing.DoubtfulPrice(_, reason):
            return reason
        case pricing.UnusedPrices(prices):
            lines = listed((f"'{price.name}' ({price.source})" for price in prices), MAX_UNUSED_PRICES)
            return f"No pool matches the price of {lines}."


def too_small(pool: str, offer: str | None) -> str:
    return f"The offer '{offer}' of {pool} is left out: its machines have too few GPUs for what was measured."
