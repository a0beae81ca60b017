"""Each command that reads runs, on 365 simulated nights of 1,000 devices × 22 cases, beside pyarrow."""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fleetmark.orchestrator.analysis.acceptance.rules import digests
from fleetmark.orchestrator.analysis.health import gathering
from fleetmark.orchestrator.analysis.health.state import Row
from fleetmark.orchestrator.analysis.record import record
from tests.benchmarks.bench_analysis import cost
from tests.benchmarks.common import verdict
from tests.support import nights
from tests.support.programs import FLEETMARK

NIGHTS, DEVICES, CASES = 365, 1000, 22
MAX_BYTES, MAX_RATIO = 1.5e9, 5
COMMANDS = {
    **dict.fromkeys(["check", "history", "compare", "rank"], ()),
    "cost": ("--prices", "{}/prices.csv"),
    "report": ("--prices", "{}/prices.csv", "--output", "{}/report.html"),
}
# What the rules look at in every run. They need more columns of the newest figures alone.
NEEDED = {
    "measurements": sorted(
        {*record.ROW_COLUMNS, *digests.WORK_COLUMNS, "digest", "software_stack", "warnings"}
    ),
    "health": ["device_id", *Row._fields],
    "devices": gathering.FACTS,
}
READ = f"""
import pathlib, sys
import pyarrow.parquet as pq
for run in pathlib.Path(sys.argv[1]).iterdir():
    for table, columns in {NEEDED}.items():
        pq.ParquetFile(run / f"{{table}}.parquet").read(columns)
"""


def eventful(night, run):
    """Each night has some flags, failures and corrected errors. Software changes, and GPUs are taken out.

    Each night, other jobs hold some of the GPUs of a third of the hosts.
    """
    generator = np.random.default_rng(night)
    rows, health = run.measurements, run.health
    luck = generator.random(rows.num_rows)
    flags = pa.array([["throttled"], ["contended"], ["noisy"], []]).take(
        np.digitize(luck, [5e-5, 2e-3, 0.05])
    )
    is_held = (generator.random((DEVICES // 8, 1)) < 1 / 3) & (generator.random((DEVICES // 8, 8)) < 0.5)
    status = np.where(is_held.repeat(CASES), 2, luck > 0.9995)
    rows = nights.with_columns(
        rows,
        warnings=flags,
        status=pa.array(["ok", "timeout", "unavailable"]).take(status),
        node_peers=(7 - is_held.sum(axis=1)).clip(min=0).repeat(8 * CASES),
        item_count=1.0,
        item_name="images",
        digest=rows["case_id"],
        software_stack=f"torch 2.{night // 120}",
    )
    has_grown = (generator.random(health.num_rows) < 0.02) & (health["signal"].to_numpy() == "corrected_ecc")
    tables = {
        "devices": nights.with_columns(run.devices, driver_version=f"570.{night // 90}"),
        "measurements": rows,
        "health": nights.with_columns(health, growth=has_grown.astype(float)),
    }
    # The devices' rows come in the order that they finish, which differs every night.
    for name in ("measurements", "health"):
        tables[name] = tables[name].take(generator.permutation(tables[name].num_rows))
    is_present = ~pa.compute.field("device_id").isin(run.devices["device_id"][: night // 30].combine_chunks())
    return replace(run, **{name: table.filter(is_present) for name, table in tables.items()})


def write(folder, numbers):
    fleet = nights.Fleet(DEVICES, CASES)
    for night in numbers:
        nights.store(eventful(night, fleet.night(night)), folder)


def main():
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as other:
        Path(other, "prices.csv").write_text("pool,price_per_hour\nA100,2\n")
        workers = min(os.cpu_count(), 8)
        with ProcessPoolExecutor(workers) as others:  # a child's peak starts from its parent's
            shares = [range(first, NIGHTS, workers) for first in range(workers)]
            list(others.map(write, [name] * workers, shares))
        size = sum(file.stat().st_size for file in Path(name).glob("*/*"))
        reading, _ = cost(sys.executable, "-c", READ, name)
        costs = {
            command: cost(*FLEETMARK, command, name, *(option.format(other) for option in options))
            for command, options in COMMANDS.items()
        }
    print(
        f"{NIGHTS} nights take {size / 1e9:.2f} GB on disk, and pyarrow reads the columns in {reading:.1f} s"
    )
    for command, (seconds, peak) in costs.items():
        figure = f"{peak / 1e9:.2f} GB, in {seconds / reading:.1f}× pyarrow's time"
        verdict(f"{command}, memory", figure, f"under {MAX_BYTES / 1e9} GB", peak < MAX_BYTES)
    seconds = costs["check"][0]
    ratio = seconds / reading
    verdict(
        "check, time", f"{seconds:.1f} s, {ratio:.1f}× pyarrow", f"at most {MAX_RATIO}×", ratio <= MAX_RATIO
    )
