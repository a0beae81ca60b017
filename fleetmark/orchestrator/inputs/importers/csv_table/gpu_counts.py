"""Works out how many GPUs produced each result of a table, and whether its value is per GPU."""

import json
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fleetmark.orchestrator.inputs.importers.csv_table.fields import Fields
from fleetmark.orchestrator.inputs.importers.result_columns import Floats, combine, derive, texts_at
from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.gpus.names import card_count

# A GPU-hour is an amount, and `per GPU-hour` is no rate per GPU.
PER_GPU = re.compile(
    r"(?i)[\s_,-]*\(?(/\s*|(?<![a-z])per[\s_-]*)(gpu|accelerator|card|chip|device)"
    r"(?![a-z]|[\s_-]*(h|hr|hour)\b)\)?"
)
# A case named `tput_per_gpu` says what its value is. One named `batch 32 per GPU` does not.
RATE_PER_GPU = re.compile(rf"(?i)(tput|throughput|tokens|tps|flops|/s|sec|second){PER_GPU.pattern[4:]}")
COUNT = re.compile(r"(?i)0*([1-9]\d{0,5})([.,]0{1,2})? ?(x|gpus?)?")
IN_LABEL = re.compile(r"(?<=[\[,])\s*gpus\s*=\s*(\d+)\s*(?=[,\]])")


def system_size(cells: Sequence[str | None], pool: str) -> float | None:
    """Return the product of some counts, or else the count in a pool's name such as `8x H100`.

    Raise ValueError, with the end of a sentence about the count, if it is bad or contradicts the name.
    """
    in_name, count = card_count(pool), 1
    for text in cells:
        if not (match := COUNT.fullmatch(text or "")):
            raise ValueError(f"must be a whole number above 0, not '{text}'." if text else "is empty.")
        count *= int(match[1])
    if cells and in_name not in (None, count):
        raise ValueError(
            f"is {count}, but the pool is '{pool}'. Correct it, or name the pool after its model."
        )
    return count if cells else in_name


def add_to_cases(
    fields: Fields, labels: pd.Categorical, params: pd.Categorical
) -> tuple[Floats, pd.Categorical, pd.Categorical]:
    """Return each row's number of GPUs, and its label and parameters with `gpus` in them.

    The number comes from the field, the label or a pool's name such as `8x H100`, and these must agree.
    """
    keys = fields.columns["gpus"] if fields.has("gpus") else []
    if is_set := "gpus" in fields.request.constants:
        keys = ["gpus"]
    columns = [fields.texts("pool"), labels, *(fields.texts("gpus", index) for index in range(len(keys)))]
    numbers, firsts = combine(*columns)
    counts, stated = [], []
    for row, pool, label, *cells in zip(
        firsts, *(texts_at(column, firsts) for column in columns), strict=True
    ):
        where = "--set" if is_set else f"{fields.table.source} {fields.table.lines[row]}"
        try:
            count = system_size(cells, pool or "")
        except ValueError as error:
            advice = "" if is_set else " If each value is one GPU's, add --set gpus=1."
            raise InputError(f"{where}: {' or '.join(keys)} {error}{advice}") from None
        if in_label := IN_LABEL.search(label or ""):
            if cells and count != int(in_label[1]):
                raise InputError(f"{where}: gpus is {count}, but the case is {label}. Correct one of them.")
            count = int(in_label[1])
        counts.append(count or 1)
        stated.append(str(count) if (cells or in_label) and counts[-1] > 1 else None)
    gpus = pd.Categorical(stated).take(numbers)
    if any(stated):
        labels, params = derive(_label_with, labels, gpus), derive(_params_with, params, gpus)
    return np.array(counts, float)[numbers], labels, params


def _label_with(label: str, gpus: str | None) -> str:
    """Put `gpus` where it sorts among a label's parameters, and leave the others as the user wrote them."""
    if not gpus or IN_LABEL.search(label):
        return label
    name, bracket, inside = label.partition("[")
    if not (bracket and inside.endswith("]")):
        return f"{label}[gpus={gpus}]"
    parts = list(filter(None, inside[:-1].split(",")))
    later = (at for at, part in enumerate(parts) if "=" in part and part.strip() > "gpus=")
    parts.insert(next(later, len(parts)), f"gpus={gpus}")
    return f"{name}[{','.join(parts)}]"


def _params_with(params: str, gpus: str | None) -> str:
    return identity.canonical(json.loads(params) | {"gpus": gpus}) if gpus else params
