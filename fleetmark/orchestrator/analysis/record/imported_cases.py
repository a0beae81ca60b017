"""Joins the imports of one case. Each import stores its own unit, and the case's id depends on the unit."""

import pandas as pd

from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.measurement import IMPORTED


def in_common_units(rows: pd.DataFrame) -> pd.DataFrame:
    """Give the imported rows of a label the unit and the case id of its first figure of the same kind.

    An import that had no figure for the label, only N/A or errors, joins the label's first figure.
    """
    imported = rows.loc[rows["implementation"] == IMPORTED, ["case", "case_id", "unit", "higher_is_better"]]
    scales = imported.drop_duplicates().sort_values("unit", key=pd.isna, kind="stable")
    scales = scales.drop_duplicates("case_id")
    scales = scales[scales.duplicated("case", keep=False)]
    if scales.empty:
        return rows

    first_of_kind: dict[tuple[str, str, bool], tuple[str, str]] = {}
    first_of_label: dict[str, str] = {}
    case_ids, unit_names, factors = {}, {}, {}
    for label, case_id, unit, higher_is_better in scales.itertuples(index=False):
        first_of_label.setdefault(label, case_id)
        if pd.isna(unit):
            case_ids[case_id] = first_of_label[label]
            continue
        kind = (label, units.base(unit).unit, higher_is_better)
        case_ids[case_id], unit_names[case_id] = first_of_kind.setdefault(kind, (case_id, unit))
        factors[case_id] = units.base(unit).size / units.base(unit_names[case_id]).size

    stored_ids = rows["case_id"]
    is_converted = stored_ids.isin(unit_names) & rows["unit"].notna()
    return rows.assign(
        case_id=stored_ids.mask(stored_ids.isin(case_ids), stored_ids.map(case_ids)),
        unit=rows["unit"].mask(is_converted, stored_ids.map(unit_names)),
        value=rows["value"] * stored_ids.map(factors).fillna(1.0),
    )
