"""The public functions that take prices. `results.py` says what they all have in common."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from fleetmark.orchestrator.api.arguments import (
    Assignments,
    Location,
    Runs,
    Texts,
    as_assignments,
    as_locations,
    as_path,
    as_tuple,
)
from fleetmark.orchestrator.model.buyer_defaults import DEFAULT_EQUIVALENT_TO, DEFAULT_PRICE_PER_KWH

if TYPE_CHECKING:
    import pandas as pd


def rank(
    *runs: Runs,
    prices: Location | None = None,
    weights: Location | None = None,
    baseline: str | None = None,
    case: Texts = (),
    pool: Texts = (),
    with_imported: bool = False,
    spot: bool = False,
    region: str | None = None,
    electricity: float = DEFAULT_PRICE_PER_KWH,
    equivalent_to: int = DEFAULT_EQUIVALENT_TO,
) -> pd.DataFrame:
    """Say which pool to pay for, as `fleetmark rank` does. There is a row per pool."""
    from fleetmark.orchestrator.api.frames import frame, with_outcome
    from fleetmark.orchestrator.report import data_rows
    from fleetmark.orchestrator.report.wording import ranking_text
    from fleetmark.orchestrator.session.commands import buying

    options = buying.read_rank_options(
        as_path(prices), as_path(weights), spot, region, electricity, equivalent_to, with_imported
    )
    ranking, caveats = buying.rank(as_locations(*runs), options, baseline, as_tuple(case), as_tuple(pool))
    notes = [*ranking_text.headline(ranking), *ranking_text.price_sources(ranking), *caveats]
    rows = frame(map(data_rows.rank_row, ranking.rows), data_rows.RANK_COLUMNS)
    return with_outcome(rows, ranking.has_findings, notes)


def cost(
    *runs: Runs,
    prices: Location,
    case: Texts = (),
    pool: Texts = (),
    limit: Assignments = (),
    demand: float | None = None,
    spot: bool = False,
    region: str | None = None,
    electricity: float = DEFAULT_PRICE_PER_KWH,
) -> pd.DataFrame:
    """Say what a million items cost, as `fleetmark cost` does. There is a row per pool and workload.

    `limit` is as `"ttft_p99_s=0.5"` or `{"ttft_p99_s": 0.5}`.
    """
    from fleetmark.orchestrator.api.frames import frame, with_outcome
    from fleetmark.orchestrator.report import data_rows
    from fleetmark.orchestrator.report.wording import cost_text
    from fleetmark.orchestrator.session.commands import buying

    options = buying.read_rank_options(Path(prices).expanduser(), None, spot, region, electricity)
    wanted = buying.read_demand(as_assignments(limit), demand)
    costs, caveats = buying.cost(as_locations(*runs), options, wanted, as_tuple(case), as_tuple(pool))
    notes = []
    for of_workload in costs.by_workload():
        notes += [cost_text.conclusion(of_workload, costs), *cost_text.notes(of_workload, costs)]
    rows = frame((data_rows.cost_row(row, costs.currency) for row in costs.rows), data_rows.COST_COLUMNS)
    return with_outcome(rows, costs.has_findings, [*notes, *cost_text.general_notes(costs), *caveats])


def report(
    *runs: Runs,
    output: Location = "report.html",
    prices: Location | None = None,
    weights: Location | None = None,
    criteria: Location | None = None,
    reference: Runs | None = None,
    baseline: str | None = None,
    case: Texts = (),
    pool: Texts = (),
    with_imported: bool = False,
    limit: Assignments = (),
    demand: float | None = None,
    spot: bool = False,
    region: str | None = None,
    electricity: float = DEFAULT_PRICE_PER_KWH,
    equivalent_to: int = DEFAULT_EQUIVALENT_TO,
    max_age: str | None = None,
) -> pd.DataFrame:
    """Write one HTML page, as `fleetmark report` does, and return the comparison that it shows.

    `attrs["output"]` is the page.
    """
    from fleetmark.orchestrator.analysis.compare import comparison
    from fleetmark.orchestrator.api.frames import with_outcome
    from fleetmark.orchestrator.model.masking import without_secrets
    from fleetmark.orchestrator.report.data_rows import comparison_table
    from fleetmark.orchestrator.session.commands import buying, reporting

    page, cases = os.fspath(output), as_tuple(case)
    options = buying.read_rank_options(
        as_path(prices), as_path(weights), spot, region, electricity, equivalent_to, with_imported
    )
    record = reporting.write_report(
        as_locations(*runs),
        page,
        options,
        buying.read_demand(as_assignments(limit), demand),
        criteria=as_path(criteria),
        reference=[] if reference is None else as_locations(reference),
        baseline=baseline,
        cases=cases,
        pools=as_tuple(pool),
        max_age=max_age,
    )
    compared = comparison.compare(record, baseline)
    return with_outcome(comparison_table(compared).to_pandas(), 0, output=without_secrets(page))
