"""The work of `rank` and `cost`, and the reading of their prices and weights."""

import math
from collections.abc import Sequence
from pathlib import Path

from fleetmark.orchestrator.analysis.acceptance.assessment import check
from fleetmark.orchestrator.analysis.compare import caveats, comparison
from fleetmark.orchestrator.analysis.procurement import costs, ranking
from fleetmark.orchestrator.analysis.procurement.limits import Limit
from fleetmark.orchestrator.inputs.prices.reader import read_prices
from fleetmark.orchestrator.inputs.weights import read_weights
from fleetmark.orchestrator.model.buyer_defaults import DEFAULT_EQUIVALENT_TO, MAX_PRICE_PER_KWH
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.formatting import listed
from fleetmark.orchestrator.report.wording import caveat_text
from fleetmark.orchestrator.session.reading import read_record
from fleetmark.orchestrator.store import warning
from fleetmark.orchestrator.store.reader import Where


def rank(
    runs: Sequence[Where],
    options: ranking.RankOptions,
    baseline: str | None,
    cases: Sequence[str],
    pools: Sequence[str],
) -> tuple[ranking.Ranking, list[str]]:
    """Rank the pools of some runs. Returns the ranking and its caveats."""
    record = read_record(runs, cases, pools)
    compared = comparison.of_record(record, baseline)
    ranked = ranking.rank(compared, record, options)
    # The ranking's own notes name the cases that it leaves out.
    not_counted = {case for labels in ranked.left_out.values() for case in labels}
    found = [
        caveat
        for caveat in caveats.of_comparison(compared, record)
        if not (isinstance(caveat, caveats.HostBoundCases) and not_counted.issuperset(caveat.cases))
    ]
    return ranked, caveat_text.sentences(found)


def cost(
    runs: Sequence[Where],
    options: ranking.RankOptions,
    demand: costs.Demand,
    cases: Sequence[str],
    pools: Sequence[str],
) -> tuple[costs.Costs, list[str]]:
    """Work out what each workload costs on each pool. Returns the costs and their caveats."""
    record = read_record(runs, cases, pools)
    compared = comparison.of_record(record)
    costed = costs.cost(compared, record, options, demand, check(record).rejected_ids)
    if not costed.rows and any(row.devices for row in compared.rows):
        raise InputError(
            f"No workload counts tokens, images or other items: {listed(costed.uncounted)}. "
            "A cost needs a rate such as tokens/s, or a workload that declares `items`."
        )
    return costed, caveat_text.sentences(caveats.of_comparison(compared, record))


def read_rank_options(
    prices: Path | None,
    weights: Path | None,
    spot: bool,
    region: str | None,
    per_kwh: float,
    equivalent_to: int = DEFAULT_EQUIVALENT_TO,
    with_imported: bool = False,
) -> ranking.RankOptions:
    """Check the options of a purchase, and read the files that they name."""
    if not 0 <= per_kwh <= MAX_PRICE_PER_KWH:
        raise InputError(f"--electricity must be from 0 to {MAX_PRICE_PER_KWH:,}, not {per_kwh:g}.")
    if not equivalent_to >= 1:
        raise InputError(f"--equivalent-to must be at least 1, not {equivalent_to}.")
    if not prices and (spot or region):
        warning.issue("--spot and --region have no effect without --prices.")
    file_warnings: list[str] = []
    return ranking.RankOptions(
        prices=read_prices(prices, spot, region, file_warnings.append) if prices else None,
        weights=read_weights(weights, file_warnings.append) if weights else (),
        file_warnings=file_warnings,
        per_kwh=per_kwh,
        equivalent_to=equivalent_to,
        with_imported=with_imported,
    )


def read_demand(limits: Sequence[str], items_per_second: float | None) -> costs.Demand:
    """Parse `--limit` and check `--demand`."""
    if items_per_second is not None and not 0 < items_per_second < math.inf:
        raise InputError(f"--demand must be above 0, not {items_per_second:g}.")
    return costs.Demand([Limit.parse(text) for text in limits], items_per_second)
