"""Finds the figures that the table of GPU models can judge, and gives each its rate and its bar."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.published.bars import Bar, Link, bar_for, peak_for
from fleetmark.orchestrator.analysis.acceptance.published.recognition import (
    MIN_SIZES,
    CaseFacts,
    KnownCase,
    recognise,
)
from fleetmark.orchestrator.analysis.record.device_facts import with_device_facts
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model.gpus import pcie
from fleetmark.orchestrator.model.gpus.names import models_named
from fleetmark.orchestrator.model.gpus.table import GpuModel
from fleetmark.orchestrator.model.measurement import IMPORTED

STORED_COLUMNS = [
    *("flops", "bytes", "pcie_gen", "pcie_width", "node_peers", "nccl_settings"),
    *("power_w", "power_limit_w", "throttle_reasons"),
]
# A hidden path is taken to carry this share of the card's own link, as that of AWS's p5 does.
HIDDEN_PATH_SHARE = 0.25
DEVICE_COLUMNS = ["name", "memory_bytes", "parent_id", "pcie_path_gb_per_s", "default_power_limit_w"]
# Figures that agree on these have the same bar.
CONDITIONS = [
    "pool_case",
    "name",
    "memory_bytes",
    "pcie_path_gb_per_s",
    "pcie_gen",
    "pcie_width",
    "node_peers",
]


@dataclass(frozen=True, kw_only=True)
class Rates:
    """The figures of one recognised case on like cards."""

    figures: pd.DataFrame  # with `rate`, in the workload's published unit
    case: KnownCase


@dataclass(frozen=True, kw_only=True)
class Standing(Rates):
    """Rates, and what the table of GPU models holds them to."""

    models: tuple[GpuModel, ...]  # all that the cards' name can stand for
    bar: Bar
    peak: float | None


def rates_of(record: Record) -> list[Rates]:
    """List the rates of all whole cards, in all the cases that are recognised."""
    figures = record.plausible_figures
    labels = [label for label in figures["case"].unique() if label.lower().startswith(tuple(MIN_SIZES))]
    figures = figures[figures["case"].isin(labels)]
    if figures.empty:
        return []
    figures = with_device_facts(figures, record.runs, DEVICE_COLUMNS)
    figures = record.extend(figures[figures["parent_id"].isna()], STORED_COLUMNS)
    found = []
    for _, alike in figures.groupby(CONDITIONS, dropna=False):
        if case := recognise(_facts(alike.iloc[0])):
            rate = case.scale / alike["value"] if case.is_time else case.scale * alike["value"]
            found.append(Rates(figures=alike.assign(rate=rate), case=case))
    return found


def standings_of(all_rates: list[Rates]) -> Iterator[Standing]:
    """Yield the standing of the rates that the table has a bar for."""
    for rates in all_rates:
        first, task = rates.figures.iloc[0], rates.case.task
        models = models_named(first["name"], _whole_number(first["memory_bytes"]))
        if bar := bar_for(models, task, _link(first)):
            peak = peak_for(models, task)
            yield Standing(figures=rates.figures, case=rates.case, models=models, bar=bar, peak=peak)


def _link(row: pd.Series) -> Link:
    """Describe the path. The card's own link says nothing of a slower one between its switch and the CPU."""
    rate = None if pd.isna(row["pcie_path_gb_per_s"]) else float(row["pcie_path_gb_per_s"])
    gen, width = _whole_number(row["pcie_gen"]), _whole_number(row["pcie_width"])
    if gen and width:
        own = pcie.rate(gen, width)
        rate = min(rate, own) if rate else HIDDEN_PATH_SHARE * own
    return Link(rate=rate, is_alone=row["node_peers"] == 0)


def _facts(row: pd.Series) -> CaseFacts:
    return CaseFacts(
        label=row["case"],
        workload=row["workload"],
        params=row["params"] if isinstance(row["params"], str) else None,
        unit=row["unit"],
        is_imported=row["implementation"] == IMPORTED,
        work=_whole_number(row["flops"]) or _whole_number(row["bytes"]),
        node_ranks=_whole_number(row["group_size"]) if row["group_scope"] == "node" else None,
    )


def _whole_number(cell: Any) -> int | None:
    return None if pd.isna(cell) else int(cell)
