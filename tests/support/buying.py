"""Prices and costs for the tests of `rank` and `cost`."""

from fleetmark.orchestrator.analysis.compare import comparison
from fleetmark.orchestrator.analysis.procurement import costs, ranking
from fleetmark.orchestrator.analysis.procurement.limits import Limit
from fleetmark.orchestrator.analysis.procurement.offers import Demand
from tests.support.fleets import record_of, simulated


def least_price(priced, pool):
    """The lowest hourly price of one GPU among a pool's offers, or None."""
    return min(
        (price.per_hour for offer in priced.offers.get(pool, ()) for price in offer.prices), default=None
    )


def served(pool, rates, devices=4, **columns):
    """A run with a rate in tokens/s for each label, the same on each device. None is out of memory."""
    labels = list(rates)
    given = {"case": labels, "case_id": labels, "workload": [label.partition("[")[0] for label in labels]}
    given |= {"unit": "tokens/s", "higher_is_better": True}
    given |= {"status": ["ok" if rate else "oom" for rate in rates.values()]}
    return simulated([[float(rate or 0) for rate in rates.values()]] * devices, pool, **given | columns)


def ranking_of(runs, prices=None, **options):
    record = record_of(*runs)
    return ranking.rank(comparison.of_record(record), record, ranking.RankOptions(prices, **options))


def costs_of(runs, prices, *limits, per_kwh=0.0, **demand):
    record, options = record_of(*runs), ranking.RankOptions(prices, per_kwh=per_kwh)
    wanted = Demand([Limit.parse(limit) for limit in limits], **demand)
    return costs.cost(comparison.of_record(record), record, options, wanted, set())
