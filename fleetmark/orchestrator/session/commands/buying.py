"""The work of `rank` and `cost`, and the reading of their prices and weights."""

from dataclasses import replace

from fleetmark.orchestrator.analysis.acceptance.assessment import check
from fleetmark.orchestrator.analysis.compare import caveats, comparison
from fleetmark.orchestrator.analysis.procurement import costs, ranking
from fleetmark.orchestrator.analysis.procurement.limits import Limit
from fleetmark.orchestrator.analysis.procurement.offers import Demand
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.prices.reader import read_prices
from fleetmark.orchestrator.inputs.sweeps.durations import in_seconds
from fleetmark.orchestrator.inputs.weights import read_weights
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.formatting import listed
from fleetmark.orchestrator.report.result import Result
from fleetmark.orchestrator.report.terminal import cost_table, rank_table
from fleetmark.orchestrator.report.wording import caveat_text
from fleetmark.orchestrator.session.commands import options
from fleetmark.orchestrator.session.reading import read_record
from fleetmark.orchestrator.store import warning


def rank(asked: options.Rank) -> Result:
    """Rank the pools of some runs."""
    terms = read_rank_options(asked)
    record = read_record(asked.runs, asked.case, asked.pool)
    compared = comparison.of_record(record, asked.baseline)
    ranked = ranking.rank(compared, record, terms)
    chosen = [deal.option.result.case for row in ranked.rows for deal in row.deals]
    return rank_table.result(ranked, _caveats(compared, record, chosen))


def cost(asked: options.Cost) -> Result:
    """Work out what each piece of work costs on each pool."""
    terms, demand = _read_prices(asked, []), read_demand(asked)
    record = read_record(asked.runs, asked.case, asked.pool)
    compared = comparison.of_record(record)
    costed = costs.cost(compared, record, terms, demand, check(record).rejected_ids)
    if not costed.rows and any(row.devices for row in compared.rows):
        raise InputError(
            f"No workload counts tokens, images or other items: {listed(costed.uncounted)}. "
            "A cost needs a rate such as tokens/s, or a workload that declares `items`."
        )
    chosen = [row.best.result.case for row in costed.rows if row.best]
    return cost_table.result(costed, _caveats(compared, record, chosen))


def _caveats(compared: comparison.Comparison, record: Record, chosen: list[str]) -> list[str]:
    """Word the caveats, except one about cases of which none bears on the answer."""
    return caveat_text.sentences(
        caveat
        for caveat in caveats.of_comparison(compared, record)
        if not (isinstance(caveat, caveats.HostBoundCases) and set(chosen).isdisjoint(caveat.cases))
    )


def read_rank_options(asked: options.Rank) -> ranking.RankOptions:
    """Read the prices and the weights."""
    file_warnings: list[str] = []
    return replace(
        _read_prices(asked, file_warnings),
        weights=read_weights(asked.weights, file_warnings.append) if asked.weights else (),
        equivalent_to=asked.equivalent_to,
        with_imported=asked.with_imported,
    )


def _read_prices(asked: options.Prices, file_warnings: list[str]) -> ranking.RankOptions:
    prices = None
    if asked.prices:
        prices = read_prices(asked.prices, asked.spot, asked.region, file_warnings.append)
    elif asked.spot or asked.region:
        warning.issue("--spot and --region have no effect without --prices.")
    return ranking.RankOptions(prices=prices, file_warnings=file_warnings, per_kwh=asked.electricity)


def read_demand(asked: options.Load) -> Demand:
    """Parse the limits, and the load or the job."""
    seconds = asked.within and in_seconds(asked.within)
    if asked.within is not None and not seconds:
        raise InputError(f"--within must be a time such as 12h or 30d, not '{asked.within}'.")
    return Demand([Limit.parse(text) for text in asked.limit], asked.demand, asked.total, seconds or None)
