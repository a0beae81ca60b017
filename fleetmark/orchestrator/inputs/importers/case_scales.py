"""Chooses the unit and the direction that each imported case is stored in."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fleetmark.orchestrator.inputs.importers.result_columns import ResultColumns, combine, texts_at
from fleetmark.orchestrator.model import identity, units
from fleetmark.orchestrator.model.status import Status


class Scale(NamedTuple):
    """The unit and direction that all the values of a case are stored in."""

    unit: str
    higher_is_better: bool

    @property
    def kind(self) -> tuple[str, bool]:
        """Return what two scales share if one can be converted to the other."""
        return units.base(self.unit).unit, self.higher_is_better


def in_one_unit_per_case(results: ResultColumns) -> tuple[ResultColumns, list[Scale | None]]:
    """Convert each case's values to seconds if they are times, or else to its first unit.

    Return the scale of each case too, by its code. Refuse a figure that does not fit most of its case's.
    """
    is_figure = results.status == Status.OK
    # The direction, or none for a result without a figure.
    direction = pd.Categorical.from_codes(np.where(is_figure, results.higher_is_better, -1), [False, True])
    numbers, firsts = combine(results.case, results.unit, direction)
    sizes, cases = np.bincount(numbers), results.case.codes[firsts]
    written = {
        number: Scale(unit, bool(results.higher_is_better[firsts[number]]))
        for number, unit in enumerate(texts_at(results.unit, firsts))
        if unit and is_figure[firsts[number]]
    }
    votes: dict[int, Counter[tuple[str, bool]]] = defaultdict(Counter)
    for number, scale in written.items():
        votes[cases[number]][scale.kind] += sizes[number]

    scales: list[Scale | None] = [None] * len(results.case.categories)
    factors = np.ones(len(firsts))
    for number, scale in written.items():
        ((commonest, _),) = votes[cases[number]].most_common(1)
        if scale.kind != commonest:
            row = firsts[number]
            raise results.error(
                row,
                f"{results.case[row]} is in {scale.unit} here, which can't be compared with its other rows. "
                "Correct the unit or higher_is_better, or give the row a case of its own.",
            )
        stored = scales[cases[number]] or (scale._replace(unit="s") if scale.kind[0] == "s" else scale)
        scales[cases[number]] = stored
        factors[number] = units.base(scale.unit).size / units.base(stored.unit).size
    return replace(results, value=results.value * factors[numbers]), scales


def case_id(label: str, scale: Scale | None) -> str:
    """Compute an imported case's id. Figures in another unit or direction are of another case."""
    if scale is None:  # no device has a figure
        return identity.case_id(label, 0, {"imported": False})
    size, base_unit = units.base(scale.unit)
    return identity.case_id(label, 0, {"imported": [size, base_unit, scale.higher_is_better]})
