"""Reads a weights file, which says how much each workload or case counts in `rank`."""

import re
from dataclasses import dataclass
from pathlib import Path

from fleetmark.orchestrator.inputs.sheets.layout import Layout
from fleetmark.orchestrator.inputs.sheets.record import Record
from fleetmark.orchestrator.inputs.sheets.sheet import Warn, ignore, read_sheet, warn_of_unused
from fleetmark.orchestrator.inputs.sheets.table import STATISTIC, TOTAL
from fleetmark.orchestrator.model import name_matching
from fleetmark.orchestrator.model.errors import InputError

# No row is dropped as a total here, as a workload may be called `sum` or `max`. Only the runs can tell.
LAYOUT = Layout([("workload", "weight"), ("case", "weight")], ["weight"], subjects=(), hallmarks=["workload"])


@dataclass(frozen=True)
class Weight:
    """One line of a weights file."""

    patterns: tuple[str, ...]  # a workload, a glob of cases, or both
    weight: float
    record: Record  # the line, for messages about it

    @property
    def name(self) -> str:
        return " ".join(self.patterns)

    @property
    def may_be_total(self) -> bool:
        """Say whether the line, if it fits no case, only sums up the others."""
        return _has_total_word(self.record)

    def fits(self, case: str, workload: str) -> bool:
        return all(name_matching.fits_case(pattern, case, workload) for pattern in self.patterns)


def read_weights(path: Path, warn: Warn = ignore) -> list[Weight]:
    """Read the weights, in the file's order."""
    table = read_sheet(path, LAYOUT, warn)
    warn_of_unused(table, path, ["workload", "case", "weight"], warn)
    weights: dict[str, Weight] = {}
    for record in table.records():
        patterns = tuple(record.cells[key] for key in ("workload", "case") if key in record.cells)
        has_weight = not record.cells.get("weight", "#").startswith(("#", "="))  # a formula without a result
        if _has_total_word(record) and not (patterns and has_weight):
            continue
        line = Weight(patterns or (record.text("workload"),), record.number("weight", units=["%"]), record)
        if line.weight < 0:
            raise record.error("a weight can't be negative.")
        # A sheet's name or an unused column may be what tells such lines apart.
        earlier = weights.pop(line.name.lower(), line)
        if earlier.weight != line.weight and "total" not in line.name.lower():
            raise record.error(f"'{line.name}' has another weight in {earlier.record.location}. Keep one.")
        weights[line.name.lower()] = line
    if not weights:
        raise InputError(f"{path} has no weights.")
    _refuse_mixed_scales([line for line in weights.values() if line.weight])
    return list(weights.values())


def _has_total_word(record: Record) -> bool:
    """Say whether a word such as `Total` is the line's name, or without a name is anywhere in it."""
    name = record.cells.get("case") or record.cells.get("workload")
    texts = [name] if name else record.cells.values()
    return any(re.match(pattern, text) for text in texts for pattern in (TOTAL, STATISTIC))


def _refuse_mixed_scales(weights: list[Weight]) -> None:
    """Refuse `0.3` beside `70%`, which may be 30% or 0.3%."""
    if any("%" in line.record.cells["weight"] for line in weights):
        for line in weights:
            if "%" not in line.record.cells["weight"]:
                raise line.record.error("other weights are percentages. Write this one with a % too.")
