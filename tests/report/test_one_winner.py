"""On one piece of work, `rank`, `cost` and the report name the same winner, and are as sure of it."""

import re

import numpy as np
import pytest

from fleetmark.orchestrator.analysis.acceptance.fleet_results import DEFAULT_MAX_AGE
from fleetmark.orchestrator.analysis.procurement.limits import Limit
from fleetmark.orchestrator.analysis.procurement.offers import Demand
from fleetmark.orchestrator.analysis.procurement.ranking import RankOptions
from fleetmark.orchestrator.inputs.prices.price import Price, Purchase
from fleetmark.orchestrator.report.html import summary
from fleetmark.orchestrator.report.html.analyses import analyse
from fleetmark.orchestrator.report.wording import cost_text, ranking_text
from tests.support.fleets import record_of, simulated
from tests.support.training_runs import trained

POOLS = ("P1", "P2", "P3")
BATCHES = np.array([1, 8, 64])


def pool_run(generator, pool, is_timed):
    """A pool with its own settings, size of system, failures, flags and power."""
    batches = BATCHES[: generator.integers(1, 4)]
    gpus, systems = int(generator.choice([1, 1, 3, 4])), generator.integers(1, 5)
    shape = (systems, len(batches))
    rates = (
        gpus
        * 100
        * batches**0.3
        * generator.lognormal(0, 0.3, len(batches))
        * generator.lognormal(0, 0.03, shape)
    )
    status = np.where(generator.random(shape) < 0.1, "oom", "ok")
    status[0, 0] = "ok"
    labels = [f"serve[batch={batch}{',group=node' * (gpus > 1)}]" for batch in batches]
    columns = {"case": labels, "case_id": labels, "workload": "serve", "implementation": "command"}
    columns |= {"status": status.repeat(gpus, 0), "power_w": generator.uniform(100, 700, len(batches))}
    if gpus > 1:
        groups = np.c_[[f"{pool}{n // gpus}" for n in range(gpus * systems)]]
        columns |= {"group_size": gpus, "group_scope": "node", "group_id": groups}
    if generator.random() < 0.15:
        columns["warnings"] = {(0, 0): ["client_bound"]}
    if is_timed:
        columns |= {"item_count": batches * 1.0, "item_name": "tokens"}
    else:
        columns |= {"unit": "tokens/s", "higher_is_better": True}
    return simulated((batches / rates if is_timed else rates).repeat(gpus, 0), pool, gpus, **columns)


def training_run(generator, pool):
    """A pool that trains on some of the sizes, and loses its own share to the network at each."""
    sizes = np.sort(generator.choice([1, 4, 8, 16], generator.integers(1, 5), replace=False))
    seconds = generator.lognormal(0, 0.2) * sizes ** generator.uniform(0, 0.4)
    return trained(pool, dict(zip(sizes.tolist(), seconds, strict=True)))


def offers(generator, pool):
    found = [Price(pool, generator.uniform(1, 2), f"{pool} rented", gpus=generator.choice([None, 4, 8]))]
    if generator.random() < 0.5:
        terms = {"purchase": Purchase(0.5, 1.4, 900), "years": 4, "utilization": generator.uniform(0.3, 1)}
        found.append(Price(pool, generator.uniform(0.3, 1), f"{pool} bought", "owned", 8, **terms))
    return found


def verdict(sentence):
    """The doubt that a sentence opens with, and the first pool and offer that it names."""
    return re.match(r"(Too close to call: |Not certain: )?(P\d(?: \([a-z ]+\))?)", sentence).groups()


@pytest.mark.parametrize(
    "seed",
    [*range(3), 40, *(pytest.param(n, marks=pytest.mark.slow) for n in (*range(3, 40), *range(41, 50)))],
)
def test_rank_cost_and_the_report_name_the_same_winner(seed):
    generator = np.random.default_rng(seed)
    runs = (
        pool_run(generator, pool, seed % 2) if seed < 40 else training_run(generator, pool) for pool in POOLS
    )
    record = record_of(*runs)
    options = RankOptions([price for pool in POOLS for price in offers(generator, pool)])
    # A limit that every case meets makes the report answer from the costs.
    demand = Demand([Limit("power_w", 1000)] if seed % 3 == 0 else [])
    found = analyse(
        record, options, demand, criteria=(), reference=None, baseline=None, max_age=DEFAULT_MAX_AGE
    )
    (costed,) = found.costs.works
    places = [{(row.pool, row.offer): row.rank for row in rows} for rows in (found.ranking.rows, costed.rows)]
    assert places[0] == places[1] and found.ranking.lead == pytest.approx(costed.lead)
    ranked, priced = ranking_text.conclusion(found.ranking)[0], cost_text.conclusion(costed, found.costs)
    assert verdict(ranked) == verdict(priced) == verdict(summary.answers(found)[0].sentence)
