"""The work of `rank` and `cost`, and the reading of their prices and weights."""

from dataclasses import replace

from fleetmark.orchestrator.analysis.acceptance.assessment import check
from fleetmark.orchestrator.analysis.compare import caveats, comparison
from fleetmark.orchestrator.analysis.procurement import costs, ranking
from fleetmark.orchestrator.analysis.procurement.limits import Limit
from fleetmark.orchestrator.inputs.prices.reader import read_prices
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
    # The ranking's own notes name the cases that it leaves out.
    not_counted = {case for labels in ranked.left_out.values() for case in labels}
    found = [
        caveat
        for caveat in caveats.of_comparison(compared, record)
        if not (isinstance(caveat, caveats.HostBoundCases) and not_counted.issuperset(caveat.cases))
    ]
    return rank_table.result(ranked, caveat_text.sentences(found))


def cost(asked: options.Cost) -> Result:
    """Work out what each workload costs on each pool."""
    terms, demand = _read_prices(asked, []), read_demand(asked)
    record = read_record(asked.runs, asked.case, asked.pool)
    compared = comparison.of_record(record)
    costed = costs.cost(compared, record, terms, demand, check(record).rejected_ids)
    if not costed.rows and any(row.devices for row in compared.rows):
        raise InputError(
            f"No workload counts tokens, images or other items: {listed(costed.uncounted)}. "
            "A cost needs a rate such as tokens/s, or a workload that declares `items`."
        )
    return cost_table.result(costed, caveat_text.sentences(caveats.of_comparison(compared, record)))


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


def read_demand(asked: options.Load) -> costs.Demand:
    """Parse `--limit` and `--demand`."""
    return costs.Demand([Limit.parse(text) for text in asked.limit], asked.demand)
