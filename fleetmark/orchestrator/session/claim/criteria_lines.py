"""Writes the criteria anew for an evidence file: with decimal points, redacted, and without their notes."""

import numpy as np

from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.inputs.criteria import Bound
from fleetmark.orchestrator.model import masking
from fleetmark.orchestrator.model.name_matching import fits_case
from fleetmark.orchestrator.model.pool_matching import fits_pool
from fleetmark.orchestrator.session.claim.redaction import Redactor


def criteria_lines(fleet: FleetResults, redactor: Redactor) -> list[dict[str, str]]:
    """Return the lines of a criteria file that holds the redacted runs to the same terms."""
    cases = fleet.record.rows[["pool", "case", "workload"]].drop_duplicates().to_numpy()
    lines = []
    for criterion in fleet.criteria:
        line = {"pool": criterion.pool} | criterion.versions
        line |= {name: str(least) for name, least in criterion.link.items()}
        if criterion.count:
            line["count"] = str(criterion.count)
        if criterion.power_limit:
            line["power_limit"] = _quantity(criterion.power_limit)
        if not criterion.case:
            lines.append(line)
            continue
        bounds = {"min" if bound.is_min else "max": _quantity(bound) for bound in criterion.bounds}
        of_pool = {(case, workload) for pool, case, workload in cases if fits_pool(criterion.pool, pool)}
        first, *others = _patterns(criterion.case, of_pool, redactor)
        lines.append(line | {"case": first} | bounds)
        lines += [{"pool": criterion.pool, "case": pattern} | bounds for pattern in others]
    return lines


def _patterns(pattern: str, cases: set[tuple[str, str]], redactor: Redactor) -> list[str]:
    """Redact a glob. One that went by a part of a hidden folder's name becomes the cases that it fitted."""
    redacted = redactor.text(masking.message(pattern))
    fitted = sorted(
        (redactor.text(case), redactor.text(workload))
        for case, workload in cases
        if fits_case(pattern, case, workload)
    )
    if all(fits_case(redacted, case, workload) for case, workload in fitted):
        return [redacted]
    return [case for case, _ in fitted]


def _quantity(bound: Bound) -> str:
    return f"{np.format_float_positional(bound.number, trim='-')} {bound.unit_text}"
