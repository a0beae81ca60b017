"""The `report` command."""

from typing import Annotated

import typer

from fleetmark.orchestrator.cli import buyer_options, options
from fleetmark.orchestrator.model.buyer_defaults import DEFAULT_EQUIVALENT_TO, DEFAULT_PRICE_PER_KWH


def report(
    runs: options.RunsArgument,
    output: Annotated[str, typer.Option(metavar="FILE", help="The HTML file to write.")] = "report.html",
    prices: buyer_options.Prices = None,
    weights: buyer_options.Weights = None,
    criteria: buyer_options.Criteria = None,
    reference: buyer_options.Reference = None,
    max_age: buyer_options.MaxAge = None,
    baseline: options.BaselineOption = None,
    case: options.CaseOption = None,
    pool: buyer_options.Pools = None,
    with_imported: buyer_options.WithImported = False,
    limit: buyer_options.Limits = None,
    demand: buyer_options.Demand = None,
    spot: buyer_options.Spot = False,
    region: buyer_options.Region = None,
    electricity: buyer_options.Electricity = DEFAULT_PRICE_PER_KWH,
    equivalent_to: buyer_options.EquivalentTo = DEFAULT_EQUIVALENT_TO,
) -> None:
    """Write one HTML page with the conclusion and its evidence."""
    from fleetmark.orchestrator.session.commands import buying, reporting

    reporting.write_report(
        runs,
        output,
        buying.read_rank_options(prices, weights, spot, region, electricity, equivalent_to, with_imported),
        buying.read_demand(limit or (), demand),
        criteria=criteria,
        reference=reference or (),
        baseline=baseline,
        cases=case or (),
        pools=pool or (),
        max_age=max_age,
    )
