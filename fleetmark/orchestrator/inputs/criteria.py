"""Reads a criteria file: the terms of a contract that `check` holds the devices to."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fleetmark.orchestrator.inputs.sheets.layout import NOTE_COLUMNS, Layout
from fleetmark.orchestrator.inputs.sheets.record import Record, heading_unit
from fleetmark.orchestrator.inputs.sheets.sheet import Warn, ignore, read_sheet
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.errors import suggest
from fleetmark.orchestrator.model.gpus.names import parse_name
from fleetmark.orchestrator.model.status import TextEnum

BOUNDS = ("min", "max")
VERSIONS = ("driver_version", "cuda_driver_version", "torch_version", "vbios")
LINK_TERMS = ("pcie_width", "pcie_gen")
TERMS = (*BOUNDS, "count", "power_limit", *LINK_TERMS, *VERSIONS)
# Any other column is refused, so that a misspelt term can't go unchecked.
KNOWN_COLUMNS = ("pool", "case", "unit", *NOTE_COLUMNS, *TERMS)
LAYOUT = Layout(
    headers=[("pool", "case"), *itertools.product(("pool", "case"), TERMS)],
    numeric=BOUNDS,
    subjects=(),  # every line is a term, whatever its pool is called
    hallmarks=("pool", "case"),
    header_text="pool or case, and a term such as min, max or count",
)
MAX_NAME_WORDS = 16  # Excel allows a sheet's name 31 characters
EVERY_POOL = re.compile(r"(all|any|each|every)([ _](gpu|device|card|pool|model)s?)?", re.IGNORECASE)
WHOLE_FLEET = re.compile(r"(grand )?total( gpus| devices| cards)?|overall", re.IGNORECASE)


class ShareOf(TextEnum):
    """What a bound such as `90% of reference` is a share of."""

    REFERENCE = "reference"
    PUBLISHED = "published"
    DATASHEET = "datasheet"
    MEDIAN = "median"


@dataclass(frozen=True)
class Bound:
    """A least or greatest allowed figure, such as 250 TFLOP/s or 90%."""

    is_min: bool
    number: float  # as written: 250
    unit_text: str  # as written: TFLOP/s
    share_of: ShareOf | None = None  # if the bound says so

    @property
    def is_share(self) -> bool:
        return self.unit_text.startswith("%")

    @property
    def unit_size(self) -> float:
        """Return how many base units the written unit is: 1e12."""
        return units.base(self.unit_text).size

    @property
    def unit(self) -> str:
        """Return the base unit: flop/s."""
        return units.base(self.unit_text).unit

    @property
    def value(self) -> float:
        """Return the bound in its base unit: 250e12."""
        return self.number * self.unit_size

    @property
    def text(self) -> str:
        space = "" if self.is_share else " "
        return f"{self.number:g}{space}{self.unit_text}"


@dataclass(frozen=True)
class Criterion:
    """One line of a criteria file."""

    pool: str  # a glob, or whole words of a pool's name
    case: str | None  # a glob or a workload; None on a line without bounds
    bounds: list[Bound]
    count: int | None  # the least number of working devices
    power_limit: Bound | None  # the least, in W or as a share of the default
    link: dict[str, int]  # the least PCIe width and generation, by the measurement's column
    versions: dict[str, str]  # a glob or a version's first parts, by the device's column
    record: Record  # the line, for messages about it


def read_criteria(path: Path, warn: Warn = ignore) -> list[Criterion]:
    """Read the criteria, in the file's order."""
    table = read_sheet(path, LAYOUT, warn)
    heading_units = {key: heading_unit(heading) for key, heading in table.headings.items()}
    criteria = [_criterion(record, heading_units) for record in table.records()]
    _refuse_conflicts(criteria)
    return criteria


def _refuse_conflicts(criteria: Sequence[Criterion]) -> None:
    """Refuse two values for one term and pool, if they are on different sheets or the pool is blank.

    Such lines are for different pools, or are two drafts, so it would be wrong to hold a device to both.
    """
    seen: dict[object, tuple[object, Record]] = {}
    for criterion in criteria:
        record = criterion.record
        terms: dict[object, object] = dict([*criterion.link.items(), *criterion.versions.items()])
        terms["count"] = criterion.count
        terms |= {(criterion.case, one.is_min, one.unit): one.value for one in criterion.bounds}
        if criterion.power_limit:
            terms[criterion.power_limit.unit_text] = criterion.power_limit.number
        for term, value in terms.items():
            if value is None:
                continue
            first_value, first = seen.setdefault((criterion.pool.lower(), term), (value, record))
            if value != first_value and (first.sheet != record.sheet or "pool" not in record.cells):
                raise record.error(
                    f"this line and {first.location} set one term differently for the same devices. "
                    "Name the pool of each in the column `pool`, or delete the line that doesn't hold."
                )


def _criterion(record: Record, heading_units: Mapping[str, str]) -> Criterion:
    cells = record.cells
    for column in cells:
        if column not in KNOWN_COLUMNS:
            raise record.error(f"unknown column '{column}'. {suggest(column, KNOWN_COLUMNS)}")
    if not any(term in cells for term in TERMS):
        raise record.error(f"this line has no requirement to check. Give one of {', '.join(TERMS)}.")
    bounds = [_bound(record, column, heading_units[column]) for column in BOUNDS if column in cells]
    return Criterion(
        pool=_pool(record),
        count=_count(record, heading_units["count"]) if "count" in cells else None,
        case=record.text("case") if bounds else None,
        bounds=bounds,
        power_limit=_power_limit(record, heading_units["power_limit"]) if "power_limit" in cells else None,
        link={name: _link_term(record, name) for name in LINK_TERMS if name in cells},
        versions={name: cells[name] for name in VERSIONS if name in cells},
        record=record,
    )


def _pool(record: Record) -> str:
    """Return the pools that a line is for. If it names none, its sheet's name may."""
    if "pool" not in record.cells:
        return _model_in(record.sheet) or "*"
    pool = record.cells["pool"]
    # Of a total, only the count is clear: a total speed is no limit for each device.
    is_total_count = WHOLE_FLEET.fullmatch(pool) and record.cells.keys().isdisjoint(BOUNDS)
    return "*" if is_total_count or EVERY_POOL.fullmatch(pool) else pool


@cache
def _model_in(name: str) -> str | None:
    """Return the one GPU model that a name has, such as `H100 SXM` in `Acme H100 SXM terms`."""
    words = name.replace("_", " ").split()[:MAX_NAME_WORDS]
    runs = [" ".join(words[start:end]) for start, end in itertools.combinations(range(len(words) + 1), 2)]
    models = [run for run in runs if (parsed := parse_name(run)).variants and not parsed.owner]
    longest = max(models, key=len, default="")
    return longest if longest and all(model in longest for model in models) else None


def _bound(record: Record, column: str, unit_in_heading: str) -> Bound:
    """Read `min` or `max`, whose unit follows the number, or is in the column `unit` or in the heading."""
    number, unit = record.quantity(column)
    unit = unit or record.cells.get("unit") or unit_in_heading
    if not unit:
        raise record.error(f"{column} needs a unit, as in '250 TFLOP/s', '5 ms' or '90%'.")
    return Bound(is_min=column == "min", number=number, unit_text=unit, share_of=_share_of(record, unit))


def _share_of(record: Record, unit: str) -> ShareOf | None:
    """Read what follows the percent sign, as in `% of the median`."""
    if not unit.startswith("%") or unit == "%":
        return None
    name = re.sub(r"^%\s*(of\s+)?(the\s+)?", "", unit.lower())
    if name not in list(ShareOf):
        raise record.error(f"'{unit}' is not a known kind of percentage. It can be of {', '.join(ShareOf)}.")
    return ShareOf(name)


def _power_limit(record: Record, unit_in_heading: str) -> Bound:
    number, unit = record.quantity("power_limit")
    unit = unit or re.sub(r"(?i)^watts?$", "W", unit_in_heading)
    if unit.upper() not in ("", "W", "%") or number <= 0:
        raise record.error(
            f"power_limit must be written like '700 W' or '100%', not {record.cells['power_limit']}."
        )
    return Bound(is_min=True, number=number, unit_text=unit.upper() or "W")


def _link_term(record: Record, column: str) -> int:
    """Read a width such as `16` or `x16`, or a generation such as `4`, `4.0` or `Gen4`."""
    match = re.fullmatch(r"(?:x|×|gen)?\s*([1-9]\d?)(?:[.,]0)?x?", record.cells[column].lower())
    if not match:
        raise record.error(f"{column} must be a whole number, not {record.cells[column]}.")
    return int(match[1])


def _count(record: Record, unit_in_heading: str) -> int:
    if re.search(r"node|server|host|machine|system|rack", unit_in_heading.lower()):
        raise record.error(f"count is the number of devices in all, so it can't be '{unit_in_heading}'.")
    count = record.number("count", positive=True)
    if not count.is_integer():
        raise record.error(f"count must be a whole number, not {record.cells['count']}.")
    return int(count)
