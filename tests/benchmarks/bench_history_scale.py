"""history on 365 simulated nights of 1,000 devices × 22 cases, beside pyarrow reading the same columns."""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

from fleetmark.orchestrator.analysis.record import reducer
from tests.benchmarks.bench_analysis import cost
from tests.benchmarks.bench_nights import MAX_BYTES, MAX_RATIO, NIGHTS, write
from tests.benchmarks.common import verdict
from tests.support.programs import FLEETMARK

COLUMNS = {
    "measurements": sorted(set(reducer.NIGHT_COLUMNS)),
    "devices": [*reducer.CARD_COLUMNS, "power_limit_w", "host_cpu"],
    "health": ["device_id", "signal", "part", "after", "text"],
}
READ = f"""
import pathlib, sys
import pyarrow.parquet as pq
for run in pathlib.Path(sys.argv[1]).iterdir():
    for table, columns in {COLUMNS}.items():
        pq.ParquetFile(run / f"{{table}}.parquet").read(columns)
"""


def main():
    with tempfile.TemporaryDirectory() as name:
        workers = min(os.cpu_count(), 8)
        with ProcessPoolExecutor(workers) as others:  # a child's peak starts from its parent's
            shares = [range(first, NIGHTS, workers) for first in range(workers)]
            list(others.map(write, [name] * workers, shares))
        reading, _ = cost(sys.executable, "-c", READ, name)
        seconds, peak = cost(*FLEETMARK, "history", name)
    print(f"pyarrow reads the columns of {NIGHTS} nights in {reading:.1f} s")
    verdict("history, memory", f"{peak / 1e9:.2f} GB", f"under {MAX_BYTES / 1e9} GB", peak < MAX_BYTES)
    ratio = seconds / reading
    figure = f"{seconds:.1f} s, {ratio:.1f}× pyarrow"
    verdict("history, time", figure, f"at most {MAX_RATIO}×", ratio <= MAX_RATIO)
